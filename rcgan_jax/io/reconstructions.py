"""Images that another tool reconstructed: fastMRI's submission format, NumPy arrays and BART's files."""

from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import bart
from rcgan_jax.io.scans.reader import wrap_read_errors
from rcgan_jax.ops.spatial import crop_or_pad_centre

BART_SLICE_DIMENSION = 13


def _read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path, "r") as file:
        if not isinstance(file.get("reconstruction"), h5py.Dataset):
            raise InputError(f"{path}: has no dataset named reconstruction")
        return np.asarray(file["reconstruction"])


def _read_cfl(path: Path) -> np.ndarray:
    shape = bart.read_dimensions(path)
    if any(size > 1 for dimension, size in enumerate(shape) if dimension not in (0, 1, 2, BART_SLICE_DIMENSION)):
        raise InputError(f"{path}: has sizes {shape}; combine its coils and map sets, with `bart fmac` and `bart rss`")
    images = np.fromfile(path, bart.CFL_DTYPE).reshape(shape, order="F").squeeze()
    return np.moveaxis(images, -1, 0) if images.ndim == 3 else images


_READERS: dict[str, Callable[[Path], np.ndarray]] = {".h5": _read_hdf5, ".npy": np.load, ".cfl": _read_cfl}


def find_reconstruction(directory: Path, scan_path: Path) -> Path:
    stem = Path(scan_path.name.removesuffix(".gz")).stem
    paths = [path for suffix in _READERS if (path := directory / f"{stem}{suffix}").is_file()]
    if len(paths) != 1:
        names = ", ".join(stem + suffix for suffix in _READERS)
        raise InputError(f"{directory}: expected one of {names} for the scan {scan_path.name}, found {len(paths)}")
    return paths[0]


def read_reconstruction(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Return float64 magnitudes of `shape` (slices, H, W). Larger images are cropped about their centre."""
    with wrap_read_errors(path, "image"):
        images = np.array(np.abs(_READERS[path.suffix](path)), np.float64, ndmin=3)
    if images.ndim != 3 or len(images) != shape[0] or np.less(images.shape, shape).any():
        raise InputError(f"{path}: has shape {images.shape}; expected (slices, H, W) = {shape}, or larger images")
    images = crop_or_pad_centre(images, shape[1:], 1)
    if not (np.isfinite(images).all() and images.any()):
        raise InputError(f"{path}: holds NaN, infinity or only zeros")
    return images
