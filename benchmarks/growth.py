"""Time and peak memory of reading, preparing and sampling, at the usual size of a job and at ten times it.

    python benchmarks/growth.py RUN

Each figure comes from a new process, on Linux. Imports are not timed, and `sample` has a warm compilation cache.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from rcgan_jax.physics.simulation import simulate_kspace

FACTOR, COILS = 10, 8
Job = Callable[[], object]


def make_read_job(path: Path, axes: str) -> Job:
    import ismrmrd  # noqa: F401
    import scipy.io  # noqa: F401
    import scipy.spatial.transform  # noqa: F401
    import twixtools  # noqa: F401

    from rcgan_jax.io.scans import read_scan

    return partial(read_scan, path, axes)


def make_prepare_job(directory: Path, size: int) -> Job:
    import rcgan_jax.data.scan_cache
    from rcgan_jax.problems.mri import MriProblem

    settings = {
        "data.path": str(directory.parent),
        "data.cache_dir": str(directory.with_name("cache")),
        "data.size": size,
    }
    return MriProblem(rcgan_jax.get_config("mri_tiny", settings)).prepare_data


def make_sample_job(run: str, source: Path, samples: int, *options: object) -> Job:
    import rcgan_jax.inference.scans  # noqa: F401
    from rcgan_jax.cli.main import main

    def run_job() -> None:
        arguments = "sample", run, source, "--out", source.with_name("out"), "--num-samples", samples, *options
        if main(list(map(str, arguments))):
            raise RuntimeError("sample failed")

    return run_job


def _read_peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def _measure_in_process(set_up: Callable[[], Job], includes_imports: bool) -> tuple[float, float]:
    logging.disable(logging.WARNING)
    job = set_up()
    before, start = 0 if includes_imports else _read_peak_megabytes(), time.perf_counter()
    with contextlib.redirect_stdout(None):
        job()
    return time.perf_counter() - start, _read_peak_megabytes() - before


def measure_job(set_up: Callable[[], Job], includes_imports: bool = False) -> tuple[float, float]:
    """Seconds, and peak megabytes: by default, above what the imports took."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_in_process, set_up, includes_imports).result()


def print_row(label: str, baseline: tuple[float, float], large: tuple[float, float]) -> None:
    print(f"| {label} | {baseline[0]:.2f} | {large[0]:.2f} | {baseline[1]:.0f} | {large[1]:.0f} |", flush=True)


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from scan_writers import WRITERS, write_in_format

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a trained MRI run")
    parser.add_argument("--jobs", nargs="+", default=["read", "prepare", "sample"], help="default: %(default)s")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS), help="to read")
    parser.add_argument("--size", type=int, default=64, help="a slice's side, doubled for reading")
    parser.add_argument("--slices", type=int, default=16)
    parser.add_argument("--files", type=int, default=2)
    parser.add_argument("--samples", type=int, default=32)
    args = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"

    def make_kspace(slices: int, size: int) -> np.ndarray:
        return simulate_kspace(np.random.default_rng(0), 1, COILS, size).repeat(slices, axis=0)

    def measure_reading(name: str, slices: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as root:
            set_up = partial(make_read_job, *write_in_format(Path(root), name, make_kspace(slices, 2 * args.size)))
            # A virtual machine can take longer to provide fresh memory than reading takes to fill it.
            return min(measure_job(set_up) for _ in range(3))

    def measure_directory(job: str, slices: int, files: int, samples: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as root:
            directory = Path(root, "multicoil_train")
            write_in_format(directory.with_name("multicoil_val"), "fastmri.h5", make_kspace(1, args.size))
            for index in range(files):
                write_in_format(directory, "fastmri.h5", make_kspace(slices, args.size), f"scan_{index}")
            if job == "prepare":
                return measure_job(partial(make_prepare_job, directory, args.size))
            if samples not in compiled:
                compiled.add(samples)
                measure_job(partial(make_sample_job, args.run, directory.with_name("multicoil_val"), samples))
            return measure_job(partial(make_sample_job, args.run, directory, samples))

    compiled: set[int] = set()
    print(f"| Job | Seconds | at {FACTOR}× | MB | at {FACTOR}× |\n|---|---|---|---|---|")
    for name in args.formats if "read" in args.jobs else ():
        print_row(f"read {name}, slices", *(measure_reading(name, args.slices * n) for n in (1, FACTOR)))
    baseline = {"slices": args.slices, "files": args.files, "samples": args.samples}
    for job, scaled_keys in {"prepare": ("slices", "files"), "sample": ("slices", "files", "samples")}.items():
        if job in args.jobs:
            base = measure_directory(job, **baseline)
            for key in scaled_keys:
                print_row(f"{job}, {key}", base, measure_directory(job, **baseline | {key: FACTOR * baseline[key]}))


if __name__ == "__main__":
    main()
