"""`sample`: from scan files to files of posterior samples."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from rcgan_jax import config as configs
from rcgan_jax.inference import outputs, unmodelled_errors
from rcgan_jax.io.scans import find_scans, read_validated_scans
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.ops.backend import get_backend_settings
from rcgan_jax.ops.spatial import get_centre_slices
from rcgan_jax.physics import Operator, masks, views
from rcgan_jax.problems.loaded_run import LoadedRun
from rcgan_jax.problems.mri import MriProblem, make_mri_operator
from rcgan_jax.runtime.program_cache import jit_with_disk_cache
from rcgan_jax.runtime.progress import make_progress_bar
from rcgan_jax.sampling.calibration_check import check_calibration, rescale_samples
from rcgan_jax.sampling.sampler import Sampler

logger = logging.getLogger(__name__)

MAX_CONCURRENT_ENTRIES = 2**26  # in the samples of all slices that are drawn concurrently


@dataclass(frozen=True)
class _OutputView:
    """A view that maps samples to the output datasets, by name."""

    name: str
    magnitude: views.View
    with_complex: bool

    def __call__(self, y: Array, op: Operator) -> Callable[[Array], Any]:
        view_functions = {self.name: self.magnitude(y, op)}
        if self.with_complex:
            view_functions[f"{self.name}_complex"] = views.complex_sense(y, op)
        return lambda x: {name: apply_view(x) for name, apply_view in view_functions.items()}


def _make_slice_sampler(run: LoadedRun, num_samples: int, with_complex: bool) -> Callable[..., dict[str, Array]]:
    """Return a function from (sampler, seed, slice index, coil images (H, W, coils), operator) to output arrays."""
    draws_samples = run.sampler.draws_samples
    view = _OutputView("samples" if draws_samples else "reconstruction", run.problem.view, with_complex)

    def sample_slice(sampler: Sampler, seed: Array, index: Array, x: Array, op: Operator) -> dict[str, Array]:
        key = jax.random.fold_in(jax.random.key(seed), index)
        y = op.apply(x[None])
        results = sampler.draw_images(key, y, op, num_samples, view)
        if draws_samples:
            score = check_calibration(sampler, key, y, op)
            if run.problem.config.get("rescale_samples"):
                results = {name: rescale_samples(samples, score) for name, samples in results.items()}
            results["calibration_score"] = score
        return {name: values[0] if draws_samples else values[0, 0] for name, values in results.items()}

    # The cache cannot tell when a user's own code changes.
    if isinstance(run.problem.config.problem, type) or isinstance(run.problem.config.generator.name, type):
        return jax.jit(sample_slice)
    identity = repr([configs.serialise_config(run.problem.config), num_samples, with_complex, run.sampler.float32])
    return jit_with_disk_cache(sample_slice, identity)


def _sample_slices(
    sample_slice: Callable[..., dict[str, Array]], scan: Scan, scan_masks: np.ndarray, num_samples: int
) -> Iterator[dict[str, np.ndarray]]:
    def sample_index(index: int) -> dict[str, np.ndarray]:
        x = scan.compute_coil_images(index, scan.row_count)
        results = jax.device_get(sample_slice(index, x, make_mri_operator(scan_masks[index], scan.acquired)))
        region = get_centre_slices(x.shape[:2], scan.target_size)
        return {name: values[..., *region] if values.ndim else values for name, values in results.items()}

    memory_limit = max(MAX_CONCURRENT_ENTRIES // (num_samples * scan.row_count * len(scan.acquired)), 1)
    thread_count = min(get_backend_settings().slice_threads, os.cpu_count() or 1, memory_limit)
    yield sample_index(0)  # not concurrently, since the first call may compile
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future] = deque()  # bounded, so that memory does not grow if writing is the slower part
        for index in range(1, len(scan)):
            pending.append(pool.submit(sample_index, index))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def sample_scans(
    run: LoadedRun, request: outputs.SampleRequest, *, with_complex: bool, acceleration: float | str | None, axes: str
) -> list[Path]:
    """Sample every slice of a scan, or of a directory of scans. Return the files written."""
    request.check_options()
    seed = request.seed
    problem, config = run.problem, run.problem.config
    assert isinstance(problem, MriProblem)
    pairs = outputs.resolve_output_paths(find_scans(request.input_path, axes), request)
    sample_slice = partial(_make_slice_sampler(run, request.num_samples, with_complex), run.sampler, seed)
    for scan, (path, destination) in zip(read_validated_scans(list(pairs), axes), pairs.items(), strict=True):
        problem.check_calibration_region(scan)
        rng = np.random.default_rng(seed)
        scan_masks = problem.get_scan_masks(scan, rng, acceleration)
        measured = scan_masks if scan.imputed is None else scan_masks & ~scan.imputed
        achieved = masks.compute_acceleration(measured[0], scan.acquired)
        if scan.masks is None:
            logger.info("%s is fully sampled; applying the run's mask, at acceleration %.1f.", path.name, achieved)
        attributes = {"seed": seed, "acceleration": achieved, "combination": config.data.combine}
        attributes |= {"spacing": scan.spacing} if scan.spacing else {}
        attributes |= request.describe_input(path, pairs)
        attributes |= {} if scan.affine is None else {"affine": scan.affine}
        results = _sample_slices(sample_slice, scan, scan_masks, request.num_samples)
        slices = make_progress_bar(path.name, "slice", results, total=len(scan))
        with outputs.open_sample_writer(destination, len(scan), **attributes) as output, slices:
            output.file["mask"] = measured if measured.shape[1] > 1 else measured[:, 0]
            for index, arrays in enumerate(slices):
                output.write_slice(index, unmodelled_errors.add_imputation_error(arrays, scan, index, rng))
            for index, arrays in enumerate(unmodelled_errors.add_echo_error(output.file, scan, rng)):
                output.write_slice(index, arrays)
    return list(pairs.values())
