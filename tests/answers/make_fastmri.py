"""Store the masks and metrics of the `fastmri` package (0.3.0) for seeded inputs, in fastmri.npz."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np

MASK_CASES = [(368, "file_brain_AXT2_200_2000019.h5"), (372, "file1000000.h5"), (320, 0), (213, 7), (64, "a.npy")]
VOLUME_SHAPES = [(3, 32, 32), (2, 41, 30)]


def make_volume_pair(shape):
    """The brightest row is the first, which fastMRI's square crop removes from a tall volume."""
    rng = np.random.default_rng(0)
    truth = (
        3e-4 * rng.random(shape) * np.linspace(1, 0.2, shape[1])[:, None] / np.arange(1, shape[0] + 1)[:, None, None]
    )
    return truth.astype(np.float32), np.abs(truth + 2e-5 * rng.standard_normal(shape)).astype(np.float32)


def compute_package_metrics(truth, estimate):
    from fastmri import evaluate

    with tempfile.TemporaryDirectory() as directory:
        with h5py.File(Path(directory, "scan.h5"), "w") as file:
            file.update(reconstruction_rss=truth, reconstruction=estimate)
        paths = {"target_path": Path(directory), "predictions_path": Path(directory)}
        arguments = SimpleNamespace(acquisition=None, acceleration=None, **paths)
        means = evaluate.evaluate(arguments, "reconstruction_rss").means()
    return [np.asarray(means[name]).item() for name in ("PSNR", "SSIM", "NMSE")]


def compute_package_masks(pattern, acceleration, acs_fraction):
    from fastmri.data.subsample import create_mask_for_mask_type

    sample_mask = create_mask_for_mask_type(pattern, [acs_fraction], [acceleration])
    cases = [(width, tuple(map(ord, seed)) if isinstance(seed, str) else seed) for width, seed in MASK_CASES]
    return np.concatenate([np.ravel(sample_mask((1, width, 2), seed=seed)[0]) for width, seed in cases]) > 0


if __name__ == "__main__":
    answers = {
        f"fastmri_{pattern}_{acceleration}": compute_package_masks(pattern, acceleration, acs_fraction)
        for pattern in ("random", "equispaced", "equispaced_fraction")
        for acceleration, acs_fraction in ((4, 0.08), (8, 0.04))
    }
    answers["metrics"] = np.array([compute_package_metrics(*make_volume_pair(shape)) for shape in VOLUME_SHAPES])
    np.savez_compressed(Path(__file__).with_name("fastmri.npz"), **answers)
