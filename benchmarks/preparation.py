"""Measure the scan cache on simulated scans of fastMRI's size. The arguments are the worker counts to compare."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.cli.process import tune_for_cpu
from rcgan_jax.data.scan_cache import CacheSpec, load_cached_slices

SCAN_SHAPE, SIZE, VIRTUAL_COILS = (16, 16, 768, 396), 384, 8  # slices, coils, height, width


def write_noise_scans(directory: Path, scan_count: int) -> list[Path]:
    """All are links to one file, so they are read from the page cache."""
    paths = [directory / f"{index}.h5" for index in range(scan_count)]
    noise = np.random.default_rng(0).standard_normal((*SCAN_SHAPE, 2), np.float32).view(np.complex64)[..., 0]
    radii = np.hypot(*np.ix_(*(np.arange(size, dtype=np.float32) - size // 2 for size in SCAN_SHAPE[2:])))
    with h5py.File(paths[0], "w") as file:
        file["kspace"] = noise / (4 + radii) ** 1.5  # decays as an image's spectrum does
        file["reconstruction_rss"] = np.zeros((SCAN_SHAPE[0], SIZE, SIZE), np.float32)
    for path in paths[1:]:
        path.hardlink_to(paths[0])
    return paths


def measure_preparation(paths: list[Path], worker_count: int) -> str:
    tune_for_cpu()  # as the command line does
    indices, calibration_mask = list(range(SCAN_SHAPE[0])), abs(np.arange(SIZE) - SIZE // 2) < 16
    spec = CacheSpec(dict.fromkeys(paths, indices), SIZE, VIRTUAL_COILS, calibration_mask, is_compact=True)
    with tempfile.TemporaryDirectory() as cache_dir:
        load_cached_slices(replace(spec, slice_indices={paths[0]: [0]}), cache_dir)  # compiles
        start = time.perf_counter()
        slices = load_cached_slices(spec, cache_dir, worker_count)
        scan_seconds = (time.perf_counter() - start) / len(paths)
        peak_bytes, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, time.perf_counter()
        for index in range(len(slices)):
            slices[index]
        slice_seconds = (time.perf_counter() - start) / len(slices)
    return (
        f"{worker_count} worker(s): {scan_seconds:.2f} s a scan, peak memory {peak_bytes / 1e9:.1f} GB; "
        f"a slice has {spec.record_dtype.itemsize / 1e6:.2f} MB and is read in {slice_seconds * 1e3:.1f} ms"
    )


def main() -> None:
    worker_counts = [int(argument) for argument in sys.argv[1:]] or [1, 2]
    # A new process for each task, so that each has its own peak memory.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as directory, pool:
        paths = pool.submit(write_noise_scans, Path(directory), 4 * max(worker_counts)).result()
        for worker_count in worker_counts:
            print(pool.submit(measure_preparation, paths[: 4 * worker_count], worker_count).result())


if __name__ == "__main__":
    main()
