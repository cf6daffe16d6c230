"""Accelerated multicoil MRI as a problem: fully sampled scans, undersampled with the run's masks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data import augmentation, simulation
from rcgan_jax.data.lazy import map_lazily
from rcgan_jax.data.mask_distribution import MaskDistribution
from rcgan_jax.data.partitioning import PerFileExampleSets
from rcgan_jax.data.problem import SIMULATION_STREAM, TEST_STREAM, VALIDATION_STREAM, Problem, Splits, TestRequest
from rcgan_jax.data.splits import SPLIT_DIRECTORIES, list_named_scans, parse_scan_root, split_scans
from rcgan_jax.data.subjects import compute_subject_keys, hash_scan
from rcgan_jax.errors import InputError, get_option
from rcgan_jax.io.scans import ScanInfo, find_scans, is_simulated, list_scans, read_scan, read_scan_info
from rcgan_jax.io.scans.sampling_pattern import find_signal_slices
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.physics import MulticoilMRI, Operator, views
from rcgan_jax.physics.grappa import has_sampled_centre
from rcgan_jax.runtime.mesh import DataParallelMesh

logger = logging.getLogger(__name__)

SIZE_TOLERANCE = 1.5
SMALL_SET_SLICE_COUNT, SMALL_SET_SIMULATED_FRACTION = 500, 0.25


def make_mri_operator(mask: np.ndarray, acquired: np.ndarray) -> MulticoilMRI:
    """Padded columns are known zeros, so they count as measured."""
    return MulticoilMRI(mask | ~acquired)


class MriProblem(Problem):
    input_type = "scan"
    has_one_training_size = True
    mask_row_count = 0  # see CacheSpec

    def __init__(self, config: ConfigDict, operator: Operator | None = None) -> None:
        stored_mask = np.asarray(operator.mask) if isinstance(operator, MulticoilMRI) else None
        self.mask_distribution = MaskDistribution(config.mask, config.data.size, stored_mask)
        fixed_mask = self.mask_distribution.fixed_mask
        super().__init__(config, None if fixed_mask is None else MulticoilMRI(fixed_mask))
        self.scan_splits: dict[str, list[ScanInfo]] = {}
        self.groups = self.mask_distribution.group_labels
        self.view = get_option("data.combine", config.data.combine, views.COIL_COMBINATIONS)

    def prepare_data(self) -> Splits:
        from rcgan_jax.data.scan_cache import CacheSpec, load_cached_slices  # imports Grain, which is slow

        data = self.config.data
        if not data.path:
            raise InputError("data.path is not set; pass --config.data.path=DIRECTORY")
        root = parse_scan_root(data.path)
        splits = self.scan_splits = split_scans(root, data.acquisition, data.axes, self.stored_splits, data.cache_dir)
        calibration_mask = self.mask_distribution.get_calibration_mask()
        is_legacy_run = self.stored_splits is not None and "size_from_scans" not in data  # it began under release 0.3.0

        def load_slices(indices: dict[Path, list[int]], coil_count: int) -> Sequence[Any]:
            spec = CacheSpec(indices, data.size, coil_count, calibration_mask, data.axes, self.mask_row_count)
            spec = replace(spec, zero_fills_margins=is_legacy_run, is_compact=bool(data.get("compact_cache")))
            return load_cached_slices(spec, data.cache_dir, data.get("cache_workers"))

        # Validation slices are not compressed: they are zero-padded to the largest coil count.
        indices = self._select_slices(splits["validation"], max(self.config.validation.examples // len(self.groups), 1))
        self.validation_slices = load_slices(indices, max(scan.coil_count for scan in splits["validation"]))
        self.training_slices = load_slices(self._select_slices(splits["train"]), data.virtual_coils)
        if data.diversify is None:
            data.diversify = is_simulated(splits["train"][0].path)
        if data.get("simulated_fraction", 0) is None:
            is_small = self.config.train.init_from and self.training_size() < SMALL_SET_SLICE_COUNT
            data.simulated_fraction = SMALL_SET_SIMULATED_FRACTION if is_small and self.has_ground_truth else 0.0
        return {split: [str(scan.path.relative_to(root)) for scan in scans] for split, scans in splits.items()}

    def compute_data_digests(self) -> dict[str, str]:
        root = parse_scan_root(self.config.data.path)
        scans = (scan for split in ("train", "validation") for scan in self.scan_splits.get(split, ()))
        return {str(scan.path.relative_to(root)): hash_scan(scan.path) for scan in scans}

    def list_subject_keys(self) -> Splits:
        return {split: sorted(set().union(*compute_subject_keys(scans))) for split, scans in self.scan_splits.items()}

    def _select_slices(self, scans: list[ScanInfo], limit: int | None = None) -> dict[Path, list[int]]:
        first_slices = self.config.data.first_slices
        pairs = [(scan.path, index) for scan in scans for index in range(scan.slice_count)[:first_slices]]
        slice_indices: dict[Path, list[int]] = {}
        for position in sorted(np.random.default_rng(0).permutation(len(pairs))[:limit]):
            path, index = pairs[position]
            slice_indices.setdefault(path, []).append(index)
        return slice_indices

    def _make_example(self, x: np.ndarray, mask: np.ndarray, acquired: np.ndarray) -> Batch:
        group = self.mask_distribution.get_group_index(mask, acquired)
        return Batch(x, make_mri_operator(mask, acquired), group=group)  # type: ignore[arg-type]

    def training_size(self) -> int:
        return len(self.training_slices)

    def training_example(self, index: int, rng: Generator) -> Batch:
        record = self.training_slices[index]
        x, acquired = record["image"], record["acquired"]
        if self.config.data.flip:
            x = augmentation.flip_randomly(x, rng)
        if self.config.data.diversify:
            x = augmentation.augment_coil_images(x, rng)
        return self._make_example(x, self.mask_distribution.sample_mask(rng, len(x), acquired), acquired)

    def transform_batch(self, batch: Batch, step: int, layout: DataParallelMesh) -> Batch:
        """Substitute simulated scans at evenly spaced steps, to reduce overfitting on a small dataset."""
        fraction = self.config.data.get("simulated_fraction") or 0
        if int(step * fraction) == int((step - 1) * fraction):
            return batch
        seeds = (self.config.seed, SIMULATION_STREAM, step)
        return batch.replace(x=simulation.resimulate_scans(batch.x, seeds, layout))

    def _make_validation_example(self, record: Any, rng: Generator, group: int) -> Batch:
        x, acquired = record["image"], record["acquired"]
        return self._make_example(x, self.mask_distribution.sample_mask(rng, len(x), acquired, group), acquired)

    def validation_set(self) -> Sequence[Batch]:
        """Each validation slice once in each range of accelerations."""

        def make_example(index: int) -> Batch:
            position, group = divmod(index, len(self.groups))
            rng = np.random.default_rng([self.config.seed, VALIDATION_STREAM, index])
            return self._make_validation_example(self.validation_slices[position], rng, group)

        return map_lazily(make_example, range(len(self.validation_slices) * len(self.groups)))

    def _list_test_scans(self, request: TestRequest) -> tuple[str, list[ScanInfo], str]:
        """Return a label, the scans and their axes. The label is shared, so it holds no name of the user's."""
        if request.data_path:
            return "the scans given as --data", list_scans(request.data_path, request.axes), request.axes
        data = self.config.data
        request.check_training_data(data.path)
        split, axes = "test" if request.splits["test"] else "validation", request.axes or data.axes
        scans = list_named_scans(parse_scan_root(data.path), request.splits[split], axes, data.cache_dir)
        directory = scans[0].path.parent.name
        label = "held-out test split" if split == "test" else "validation split, used for calibration"
        return f"{directory if directory in SPLIT_DIRECTORIES[split] else 'data.path'}: {label}", scans, axes

    def count_training_overlap(self, request: TestRequest) -> dict[str, int] | None:
        data, known_keys = self.config.data, {}
        for split in ("train", "validation"):
            known_keys[split] = set(request.subjects.get(split, ()))
            if not request.subjects:  # a run of release 0.3.0 recorded only file names
                paths = [Path(data.path, name) for name in request.splits[split]]
                if not all(path.exists() for path in paths):
                    return None
                known_keys[split].update(*compute_subject_keys([read_scan_info(path, data.axes) for path in paths]))
        scans = self._list_test_scans(request)[1]
        keys = compute_subject_keys(scans)
        counts = {split: sum(not known.isdisjoint(own) for own in keys) for split, known in known_keys.items()}
        return counts | {"total": len(scans)}

    def load_test_sets(self, request: TestRequest) -> tuple[str, Iterable[Sequence[Batch]]]:
        name, scans, axes = self._list_test_scans(request)
        request, paths = replace(request, axes=axes), [scan.path for scan in scans]
        name += ", with simulated coils" if is_simulated(paths[0]) else ""
        readers = [partial(self._load_scan_sets, index, path, request) for index, path in enumerate(paths)]
        return name, PerFileExampleSets(readers, scans)

    def _load_scan_sets(self, scan_index: int, path: Path, request: TestRequest) -> Iterator[list[Batch]]:
        """Yield the slices at native width and coil count, with the stored mask, the requested one or one per group."""
        scan = reference = read_scan(path, request.axes)
        if request.truth_path:
            truth_path = request.truth_path / path.name if request.truth_path.is_dir() else request.truth_path
            reference = read_scan(find_scans(truth_path, request.axes)[0], request.axes)
            if (shape := reference.kspace.shape) != scan.kspace.shape:
                raise InputError(f"{reference.path}: k-space is {shape}, but {path}'s is {scan.kspace.shape}")
        elif not scan.is_fully_sampled:
            yield self._make_measured_examples(scan, request)
            return
        images, peak = reference.compute_ground_truth(scan.row_count)
        rng = np.random.default_rng([self.config.seed, TEST_STREAM, scan_index])
        distribution, acceleration, row_count = self.mask_distribution, request.acceleration, scan.row_count
        if scan.masks is not None or isinstance(acceleration, str):
            mask_sets = [list(self.get_scan_masks(scan, rng, acceleration))]
        elif acceleration:
            sample_typical = partial(distribution.sample_typical_mask, rng, row_count, scan.acquired)
            mask_sets = [[sample_typical(acceleration) for _ in images]]
        else:
            sample_mask = partial(distribution.sample_mask, rng, row_count, scan.acquired)
            mask_sets = [[sample_mask(group) for _ in images] for group in range(len(self.groups))]

        def make_example(index: int, mask: np.ndarray) -> Batch:
            y = None if scan.is_fully_sampled else scan.compute_coil_images(index, row_count) / peak
            return self._make_example(images[index], mask, scan.acquired).replace(y=y, peak=peak)

        for masks in mask_sets:
            yield [make_example(i, mask).replace(target_size=reference.target_size) for i, mask in enumerate(masks)]

    def _make_measured_examples(self, scan: Scan, request: TestRequest) -> list[Batch]:
        raise InputError(f"{scan.path}: is undersampled, so it holds no truth; pass fully sampled scans with --truth")

    def check_calibration_region(self, scan: Scan) -> None:
        """Without a sampled centre, `soft_sense` gives an aliased image with a small standard deviation."""
        if scan.masks is None or self.config.generator.name != "soft_sense" or has_sampled_centre(scan.masks).all():
            return
        # A calibration scan cannot fill a slice of noise, which has nothing to alias.
        lacks_centre = ~has_sampled_centre(scan.masks) & find_signal_slices(scan.kspace)
        if lacks_centre.any() and has_sampled_centre(self.mask_distribution.get_calibration_mask()):
            raise InputError(
                f"{scan.path}: slice {lacks_centre.argmax()} has no fully sampled centre of k-space, which this run "
                "needs for its coil maps. A separate calibration scan can replace it, if the coils suffice for GRAPPA"
            )

    def get_scan_masks(self, scan: Scan, rng: Generator, acceleration: float | str | None) -> np.ndarray:
        """Return the masks (slices, 1 or H, W) for `scan`. Warn if they are outside the training distribution."""
        if scan.masks is None:
            mask = self.mask_distribution.sample_scan_mask(rng, scan, acceleration)
            masks = np.broadcast_to(mask, (len(scan), *mask.shape))
        elif acceleration is None:
            masks = scan.masks
        else:
            raise InputError(f"{scan.path}: is already undersampled, so its acceleration cannot be chosen")
        mismatches = [text for mask in masks for text in self.mask_distribution.find_mismatches(mask, scan.acquired)]
        size = self.config.data.size
        if self.has_one_training_size and not size / SIZE_TOLERANCE <= max(scan.target_size) <= size * SIZE_TOLERANCE:
            mismatches.append(f"size {scan.target_size[0]}×{scan.target_size[1]}, not near {size}×{size}")
        if mismatches:
            name, details = scan.path.name, "; ".join(dict.fromkeys(mismatches))
            logger.warning("%s lies outside what the run was trained on (%s); expect a larger error.", name, details)
        return masks
