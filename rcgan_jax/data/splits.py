"""Training, validation and test splits of scans and images."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from rcgan_jax.data.bucket_scans import list_bucket_scans
from rcgan_jax.data.subjects import group_scans
from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import ScanInfo, list_scans
from rcgan_jax.runtime import filesystem

logger = logging.getLogger(__name__)

SPLIT_DIRECTORIES = {
    "train": ("multicoil_train", "singlecoil_train"),
    "validation": ("multicoil_val", "singlecoil_val"),
    "test": ("multicoil_holdout", "multicoil_test_full"),
}
HELD_OUT_FRACTION = 0.1
MIN_SUBJECTS_FOR_TEST_SPLIT = 5
IMAGE_SPLIT_FRACTIONS = {"validation": 2 / 30, "test": 1 / 30}  # the paper's 2,000 and 1,000 of CelebA-HQ's 30,000


def _sort_by_hash(names: Iterable[str]) -> list[str]:
    """Sort by hash, because names tend to correlate with site, date and class."""
    return sorted(set(names), key=lambda name: hashlib.sha256(name.encode(errors="surrogateescape")).digest())


def parse_scan_root(path: str) -> Path:
    """Parse a `data.path` of scans. For a bucket the result is an `epath.Path`, which has the methods that are used."""
    return cast(Path, filesystem.parse_path(path)) if filesystem.is_bucket_path(path) else Path(path).expanduser()


def list_named_scans(root: Path, names: Sequence[str], axes: str, cache_dir: str) -> list[ScanInfo]:
    """List the scans of a stored split, whose `names` are relative to `root`."""
    paths = [root / name for name in names]
    if not filesystem.is_bucket_path(root):
        return [scan for path in paths for scan in list_scans(path, axes)]
    directories = {path.parent for path in paths}
    scans = {scan.path: scan for directory in directories for scan in list_bucket_scans(directory, axes, cache_dir)}
    if missing := [path for path in paths if path not in scans]:
        raise InputError(f"{missing[0]}: no such scan")
    return [scans[path] for path in paths]


def split_scans(
    root: Path, acquisition: str, axes: str = "", stored: Mapping[str, Sequence[str]] | None = None, cache_dir: str = ""
) -> dict[str, list[ScanInfo]]:
    """Use fastMRI's split directories if `root` has them, and otherwise split its scans by subject.

    `stored` are the splits of a resumed run. They are returned if they name every scan under `root`.
    `cache_dir` holds the index of a `root` in a bucket.
    """

    def list_matching_scans(directory: Path) -> list[ScanInfo]:
        is_remote = filesystem.is_bucket_path(directory)
        listed = list_bucket_scans(directory, axes, cache_dir) if is_remote else list_scans(directory, axes)
        scans = [scan for scan in listed if acquisition in ("", scan.acquisition)]
        if not scans:
            raise InputError(f"{directory}: no scan has the acquisition {acquisition!r} that data.acquisition asks for")
        return scans

    existing = {split: [root / n for n in names if (root / n).is_dir()] for split, names in SPLIT_DIRECTORIES.items()}
    is_predefined = existing["train"] and existing["validation"]
    if is_predefined:
        splits = {split: list_matching_scans(paths[0]) if paths else [] for split, paths in existing.items()}
    else:
        splits = {"train": list_matching_scans(existing["train"][0] if existing["train"] else root)}
    scans = {str(scan.path.relative_to(root)): scan for members in splits.values() for scan in members}
    if stored and scans.keys() == {name for names in stored.values() for name in names}:
        return {split: [scans[name] for name in names] for split, names in stored.items()}
    return _remove_shared_subjects(root, splits) if is_predefined else _split_by_subject(root, splits["train"])


def _remove_shared_subjects(root: Path, splits: dict[str, list[ScanInfo]]) -> dict[str, list[ScanInfo]]:
    """Keep each subject only in its last split, in the order train, validation, test."""
    groups = group_scans([scan for scans in splits.values() for scan in scans])
    split_of = {groups[scan.path]: split for split, scans in splits.items() for scan in scans}
    disjoint = {split: [s for s in scans if split_of[groups[s.path]] == split] for split, scans in splits.items()}
    for split, scans in splits.items():
        if scans and not disjoint[split]:
            raise InputError(
                f"{root}: every {split} scan, such as {scans[0].path.name}, has the patient identifier, BIDS label or "
                "content of a scan in another split; each split needs its own subjects"
            )
        if count := len(scans) - len(disjoint[split]):
            logger.warning("%s: %d %s scan(s) are not used, since another split has their subject.", root, count, split)
    return disjoint


def _split_by_subject(root: Path, scans: list[ScanInfo]) -> dict[str, list[ScanInfo]]:
    groups = group_scans(scans)
    subjects = _sort_by_hash(scan.subject for scan in groups.values())
    if len(subjects) < 2:
        raise InputError(f"{root}: all scans are of one subject ({subjects[0]}); calibration needs a second")
    count = max(round(HELD_OUT_FRACTION * len(subjects)), 1)
    train_start = count * (2 if len(subjects) >= MIN_SUBJECTS_FOR_TEST_SPLIT else 1)
    members = {"train": subjects[train_start:], "validation": subjects[:count], "test": subjects[count:train_start]}
    split_of = {subject: split for split, names in members.items() for subject in names}
    return {split: [scan for scan in scans if split_of[groups[scan.path].subject] == split] for split in members}


def split_images(source: str, keys: Sequence[str], predefined: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
    """Return the indices into `keys` of each split, in an order that depends only on the keys.

    `predefined` splits are preserved and the others are taken from "train". Equal keys share a split.
    """
    rank = {key: index for index, key in enumerate(_sort_by_hash(keys))}
    splits = {split: sorted(rows, key=lambda i: rank[keys[i]]) for split, rows in predefined.items() if rows}
    pool = list(dict.fromkeys(keys[i] for i in splits.get("train", ())))
    fractions = {split: fraction for split, fraction in IMAGE_SPLIT_FRACTIONS.items() if split not in splits}
    counts = {split: max(round(fraction * len(pool)), 1) for split, fraction in fractions.items()}
    if len(pool) <= sum(counts.values()):
        raise InputError(f"{source}: has {len(pool)} distinct training image(s), too few to hold some out")
    for split, count in counts.items():
        held_out, pool = set(pool[:count]), pool[count:]
        splits[split] = [i for i in splits["train"] if keys[i] in held_out]
        splits["train"] = [i for i in splits["train"] if keys[i] not in held_out]
    return splits
