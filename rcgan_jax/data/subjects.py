"""Which scans belong to one subject: by header identifier, BIDS label or identical content."""

import hashlib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from rcgan_jax.data.bucket_scans import get_scan_digest
from rcgan_jax.io.digests import DIGEST_LENGTH, hash_files
from rcgan_jax.io.scans import ScanInfo, list_scan_files
from rcgan_jax.runtime.filesystem import is_bucket_path

BIDS_SUBJECT_PATTERN = re.compile(r"(?<![A-Za-z0-9])sub-[A-Za-z0-9]+")


@cache
def _hash_scan_version(files: tuple[Path, ...], versions: tuple[tuple[int, int], ...]) -> str:
    """`versions` is only part of the cache key."""
    return hash_files(files)


def hash_scan(path: Path) -> str:
    if is_bucket_path(path):
        return get_scan_digest(path)
    files = tuple(file.absolute() for file in list_scan_files(path))
    return _hash_scan_version(files, tuple((status.st_size, status.st_ctime_ns) for status in map(Path.stat, files)))


def compute_subject_keys(scans: Sequence[ScanInfo]) -> list[set[str]]:
    """Return each scan's keys, hashed since a run stores them. Scans that share a key are of one subject."""

    def compute_keys(scan: ScanInfo) -> set[str]:
        labels = BIDS_SUBJECT_PATTERN.findall(scan.path.name)[:1] + [scan.subject] * scan.has_subject_id
        digests = (hashlib.sha256(label.encode(errors="surrogateescape")).hexdigest() for label in labels)
        return {hash_scan(scan.path), *(digest[:DIGEST_LENGTH] for digest in digests)}

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compute_keys, scans))


def group_scans(scans: Sequence[ScanInfo]) -> dict[Path, ScanInfo]:
    """Map each scan's path to one scan that represents its subject. Shared keys link scans transitively."""
    parents = list(range(len(scans)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    first_indices: dict[object, int] = {}
    for index, (scan, keys) in enumerate(zip(scans, compute_subject_keys(scans), strict=True)):
        for key in (*keys, (scan.path.parent, scan.subject)):  # equal stems link scans only within a directory
            low, high = sorted((find_root(index), find_root(first_indices.setdefault(key, index))))
            parents[high] = low
    return {scan.path: scans[find_root(index)] for index, scan in enumerate(scans)}


def compute_subject_indices(scans: Sequence[ScanInfo]) -> list[int]:
    """Number the subjects of `scans` in order of appearance."""
    groups, indices = group_scans(scans), dict[Path, int]()
    return [indices.setdefault(groups[scan.path].path, len(indices)) for scan in scans]
