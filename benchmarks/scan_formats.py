"""Time and peak memory of reading and sampling each kind of simulated scan, and of the two largest.

    python benchmarks/scan_formats.py RUN [--kinds ...]

RUN samples every slice, so a tiny generator shows the cost of the rest. See growth.py for how jobs are measured.
"""

import argparse
import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h5py
import numpy as np
from growth import COILS, FACTOR, Job, make_read_job, make_sample_job, measure_job

from rcgan_jax.ops.fft import compute_centred_fft
from rcgan_jax.physics.simulation import simulate_kspace

sys.path.append(str(Path(__file__).parents[1] / "tests"))

SIZE, SLICE_COUNT, SAMPLE_COUNT = 64, 16, 2
PLANE_AXES, VOLUME_AXES = "slices,coils,height,width", "height,coils,depth,width"
KINDS = ("2d.mrd", "calibrated.mrd", "2d.dat", "h5py.mat", "parts.npz", "3d.mrd", "3d.dat", "3d.npy")
PRETRAINED_PLANE_COUNT = 3


def write_simulated_scan(path: Path, planes: np.ndarray, step: int = 2) -> str:
    """Write `planes` (slices, coils, H, W) with 6/8 partial Fourier, as the kind `path.name`. Return its axes."""
    import ismrmrd
    import scan_writers as writers

    (count, _, height, width), is_volume = planes.shape, path.stem == "3d"
    offsets = np.arange(width) - width // 2
    centre, has_calibration = abs(offsets + 0.5) < 12, path.stem == "calibrated"
    partitions = (np.arange(height)[:, None] - height // 2) * is_volume
    mask = ((offsets + partitions) % step == 0) | centre & (abs(partitions) < 12) & (not has_calibration)
    kspace = planes * (mask & (offsets < width // 4))
    if is_volume:
        for values in kspace.swapaxes(0, 1):
            values[:] = compute_centred_fft(values, 0)
    if path.suffix == ".npy":
        np.save(path, kspace)
    elif path.suffix == ".npz":
        np.savez(path, real=kspace.real, imag=kspace.imag)
    elif path.suffix == ".mat":
        with h5py.File(path, "w") as file:
            file["kspace"] = kspace.view([("real", "f"), ("imag", "f")])
    else:
        records = writers.make_volume_readouts(kspace) if is_volume else writers.make_readouts(kspace)
        if has_calibration:
            records += writers.make_readouts(planes * centre, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
        matrix = (count, width, height) if is_volume else (height, width, 1)
        if path.suffix == ".mrd":
            writers.write_encoded_records(path, records, (matrix, matrix), (matrix, matrix))
        else:
            sizes = {"BaseResolution": matrix[0] // 2, "PhaseEncodingLines": width}
            sizes |= dict.fromkeys(("Partitions", "ImagesPerSlab"), matrix[2])
            lengths = {"ReadoutFOV": matrix[0] // 2, "PhaseFOV": width, "Thickness": matrix[2]}
            protocol = {f"sKSpace.l{name}": size for name, size in sizes.items()}
            protocol |= {f"sSliceArray.asSlice[0].d{name}": length for name, length in lengths.items()}
            writers.write_siemens(path, records, width // 2, protocol, matrix[2] // 2)
    return VOLUME_AXES if is_volume else PLANE_AXES


def simulate_planes(count: int, coil_count: int, height: int, width: int) -> np.ndarray:
    """Copies of one slice with random gains, so that they have every frequency along the first axis."""
    rng, top = np.random.default_rng(0), (width - height) // 2
    gains = rng.uniform(0.5, 1, (count, 1, 1, 1)).astype(np.float32)
    return gains * simulate_kspace(rng, 1, coil_count, width)[:, :, top : top + height].astype(np.complex64)


def print_growth(run: str, path: Path) -> None:
    figures = []
    for count in (SLICE_COUNT, FACTOR * SLICE_COUNT):
        path.unlink(missing_ok=True)
        axes = write_simulated_scan(path, simulate_planes(count, COILS, SIZE, SIZE))
        sample_job = partial(make_sample_job, run, path, SAMPLE_COUNT, "--axes", axes, "--out", path.with_name("a.h5"))
        if count == SLICE_COUNT:
            measure_job(sample_job)  # fills the compilation cache
        figures.append((*measure_job(partial(make_read_job, path, axes)), *measure_job(sample_job)))
    cells = (
        f"{small:.{digits}f}, {large:.{digits}f}" for small, large, digits in zip(*figures, (2, 0, 1, 0), strict=True)
    )
    print(f"| {path.name} | {' | '.join(cells)} |", flush=True)


def make_truncated_job(set_up: Callable[[], Job]) -> Job:
    """Let the job read and validate the whole scan, but sample only its first planes."""
    from rcgan_jax.inference import scans

    def sample_first_planes(*arguments: Any) -> Any:
        return itertools.islice(sample_slices(*arguments), PRETRAINED_PLANE_COUNT)

    sample_slices = scans._sample_slices
    patch.object(scans, "_sample_slices", sample_first_planes).start()
    return set_up()


def print_large_scan(run: str, path: Path, shape: tuple[int, int, int, int], *options: str) -> None:
    axes = write_simulated_scan(path, simulate_planes(*shape), step=4)
    arguments = "--axes", axes, "--out", path.with_name("a.h5"), *options
    jobs = {
        "pretrained:mri": partial(make_truncated_job, partial(make_sample_job, "pretrained:mri", path, 32, *arguments))
    }
    if path.name == "3d.mrd":
        jobs[run] = partial(make_sample_job, run, path, SAMPLE_COUNT, *arguments)
    for name, job in jobs.items():
        seconds, megabytes = measure_job(job, includes_imports=True)
        print(f"{path.name} {shape}, {name}: {seconds:.0f} s, {megabytes / 1e3:.1f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a trained MRI run")
    parser.add_argument("--kinds", nargs="+", choices=(*KINDS, "coils", "volume"), default=KINDS)
    args = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"
    print(f"| Kind, at 1× and {FACTOR}× | Reading, s | MB | Sampling, s | MB |\n|---|---|---|---|---|")
    for kind in args.kinds:
        with tempfile.TemporaryDirectory() as root:
            if kind == "coils":
                print_large_scan(args.run, Path(root, "2d.npy"), (1, 128, 384, 384), "--complex")
            elif kind == "volume":
                for name in ("3d.npy", "3d.mrd"):
                    print_large_scan(args.run, Path(root, name), (256, 32, 176, 256))
            else:
                print_growth(args.run, Path(root, kind))


if __name__ == "__main__":
    main()
