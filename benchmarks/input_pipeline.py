"""Time the input pipeline beside preprocessing each slice as it is read, on simulated scans of fastMRI's size."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import rcgan_jax
from rcgan_jax.data import pipeline
from rcgan_jax.ops.fft import compute_centred_fft
from rcgan_jax.ops.spatial import crop_or_pad_fft_centre
from rcgan_jax.physics.simulation import simulate_kspace
from rcgan_jax.problems.mri import MriProblem
from rcgan_jax.runtime.mesh import DataParallelMesh

SCANS, SLICES, COILS, ROWS, WIDTH = 4, 8, 16, 768, 396
SIZE, VIRTUAL_COILS, BATCH, STEPS = 384, 8, 8, 30


def write_scans(root: Path, scan_count: int, slice_count: int, size: int) -> None:
    """Training scans and one validation scan, with a twofold oversampled readout."""
    rows, width = 2 * size, size + size // 32
    images = compute_centred_fft(simulate_kspace(np.random.default_rng(0), 1, COILS, width), -2, inverse=True)
    kspace = compute_centred_fft(crop_or_pad_fft_centre(images, (rows, width), 2), -2).repeat(slice_count, axis=0)
    for name in [*(f"multicoil_train/{index}.h5" for index in range(scan_count)), "multicoil_val/0.h5"]:
        (root / name).parent.mkdir(exist_ok=True)
        kspace *= 1.01  # identical files would count as one subject
        with h5py.File(root / name, "w") as file:
            file.update(kspace=kspace, reconstruction_rss=np.zeros((slice_count, size, size), np.float32))


def preprocess_on_read(path: Path, index: int) -> np.ndarray:
    """The official loader's transform, crop and SVD. Its masking and normalising are left out, in its favour."""
    with h5py.File(path) as file:
        images = compute_centred_fft(compute_centred_fft(file["kspace"][index], -1, inverse=True), -2, inverse=True)
    top, left = (ROWS - SIZE) // 2, (WIDTH - SIZE) // 2
    pixels = images[:, top : top + SIZE, left : left + SIZE].reshape(COILS, -1).T
    directions = np.linalg.svd(pixels, full_matrices=False)[2][:VIRTUAL_COILS]
    return (pixels @ directions.conj().T).reshape(SIZE, SIZE, -1)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_scans(root, SCANS, SLICES, SIZE)
        settings = {
            "data.path": directory,
            "data.cache_dir": str(root / "cache"),
            "data.size": SIZE,
            "data.compact_cache": True,
            "train.init_from": "",
        }
        problem = MriProblem(rcgan_jax.get_config("mri", settings))
        start = time.perf_counter()
        problem.prepare_data()
        print(f"Preparing, once: {(time.perf_counter() - start) / ((SCANS + 1) * SLICES) * 1e3:.0f} ms a slice")

        start = time.perf_counter()
        for batch in pipeline.make_training_batches(
            problem, 0, BATCH, range(STEPS), DataParallelMesh.from_devices().batch_sharding
        ):
            batch.x.block_until_ready()
        pipeline_seconds = (time.perf_counter() - start) / (STEPS * BATCH)

        start = time.perf_counter()
        for index in range(SCANS * SLICES):
            preprocess_on_read(root / f"multicoil_train/{index % SCANS}.h5", index // SCANS)
        on_read_seconds = (time.perf_counter() - start) / (SCANS * SLICES)
    print(f"On read: {on_read_seconds * 1e3:.1f} ms a slice.", end=" ")
    print(f"Pipeline: {pipeline_seconds * 1e3:.1f} ms, {on_read_seconds / pipeline_seconds:.1f}× faster.")


if __name__ == "__main__":
    main()
