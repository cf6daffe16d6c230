"""Stacks of images in NumPy's files and in MNIST's IDX files."""

import gzip
import hashlib
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.images import RasterImage, ValueRange, read_image

MAX_CHANNEL_COUNT = 4  # an axis this short holds channels, not pixels
IDX_MAGIC = b"\0\0\x08\x03"  # bytes, in three dimensions


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") or is_idx_file(path)


def is_idx_file(path: Path) -> bool:
    return "idx3-ubyte" in path.name


def read_array(path: Path, key: str | None = None) -> np.ndarray:
    """Read the array in `path`, or the one named `key`. An .npy file is memory-mapped."""
    try:
        return _read_idx(path) if is_idx_file(path) else _read_numpy(path, key)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: is damaged, or is not a plain array of numbers") from error


def read_image_stack(path: Path, key: str | None = None) -> np.ndarray:
    """Read an array file as images (n, H, W, channels)."""
    array = read_array(path, key)
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3, 4) or not array.size:
        raise InputError(f"{path}: holds {array.dtype} of shape {array.shape}, not real images (n, H, W[, channels])")
    if array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= MAX_CHANNEL_COUNT):
        array = array[None]
    if array.ndim == 3:
        return array[..., None]
    return np.moveaxis(array, 1, -1) if array.shape[1] <= MAX_CHANNEL_COUNT < array.shape[3] else array


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if not content.startswith(IDX_MAGIC):
        raise ValueError("not IDX")
    return np.frombuffer(content, np.uint8, offset=16).reshape(np.frombuffer(content, ">i4", 3, offset=4))


def _read_numpy(path: Path, key: str | None) -> np.ndarray:
    stored = np.load(path, mmap_mode="r")
    if isinstance(stored, np.ndarray):
        return np.asarray(stored)
    with stored:
        if key not in stored and (key or len(stored) != 1):
            raise InputError(f"{path}: holds the arrays {', '.join(stored)}, and must hold {key or 'just one'}")
        return stored[key or stored.files[0]]


def get_stack_image(stack: np.ndarray, index: int, name: str) -> RasterImage:
    pixels = stack[index].astype(stack.dtype.newbyteorder("="), copy=False)
    return RasterImage(f"{name}[{index}]" if len(stack) > 1 else name, pixels)


def read_single_image(path: Path) -> RasterImage:
    """One image, such as a mask or a kernel, from an image file or an array."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not is_array_file(path):
        return read_image(path)
    stack = read_image_stack(path)
    if len(stack) > 1:
        raise InputError(f"{path}: holds {len(stack)} images, and must hold one")
    return get_stack_image(stack, 0, str(path))


def hash_images(stack: np.ndarray) -> list[str]:
    """Return a content hash of each image."""
    return [hashlib.sha256(image.tobytes()).hexdigest()[:16] for image in stack]


def infer_value_range(stack: np.ndarray, name: str) -> ValueRange | None:
    """Infer the (black, white) values of `stack`, or return None for uint8."""
    if stack.dtype == np.uint8:
        return None
    low, high = float(stack.min()), float(stack.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name}: has values that are not finite")
    if low == high:
        raise InputError(f"{name}: every value is {low:g}")
    return next(((0.0, white) for white in (1.0, 255.0) if low >= 0 and white / 2 < high <= white), (low, high))
