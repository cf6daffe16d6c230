"""The magnitude images that the MRI simulator starts from: image files, NumPy stacks and NIfTI volumes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays, images
from rcgan_jax.ops.spatial import crop_or_pad_centre

SOURCE_SIZE = 256
SUFFIXES = images.IMAGE_SUFFIXES | {".npy", ".npz", ".nii", ".gz"}
SLICES_PER_AXIS = 24  # of a volume
MIN_FILLED_FRACTION = 0.05  # of the pixels; emptier images are skipped


def _iterate_volume_slices(path: Path) -> Iterator[np.ndarray]:
    """Evenly spaced slices with square pixels, along every axis whose slices have a usable resolution."""
    import nibabel

    try:
        image = nibabel.funcs.squeeze_image(nibabel.load(path))
        volume = np.atleast_3d(np.abs(image.dataobj[(..., *[0] * (image.ndim - 3))]).astype(np.float32))
    except (nibabel.filebasedimages.ImageFileError, EOFError, OSError, TypeError) as error:
        raise InputError(f"{path}: is not a readable NIfTI volume of magnitudes ({error})") from error
    spacing = np.array([*image.header.get_zooms(), 1.0][:3])
    for axis in range(3):
        pixel_size, plane_shape = np.delete(spacing, axis), np.delete(volume.shape, axis)
        if pixel_size.max() <= 2 * pixel_size.min() and plane_shape.min() > 1:
            shape = tuple(np.round(plane_shape * pixel_size / pixel_size.min()).astype(int))
            for index in np.unique(np.linspace(0, volume.shape[axis] - 1, SLICES_PER_AXIS).astype(int)):
                yield images.resize_image(volume.take(index, axis)[..., None], shape)


def _iterate_planes(path: Path) -> Iterator[np.ndarray]:
    """The images (H, W, channels) of one file."""
    if path.suffix.lower() in (".nii", ".gz"):
        yield from _iterate_volume_slices(path)
    elif image_arrays.is_array_file(path):
        yield from image_arrays.read_image_stack(path)
    else:
        yield images.read_image(path, min_side=SOURCE_SIZE).pixels


def read_magnitude_images(path: Path) -> np.ndarray:
    """The images of a file or directory as uint8 (n, SOURCE_SIZE, SOURCE_SIZE), each scaled to its own peak."""
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    sources = []
    for file in images.find_images(path, suffixes=SUFFIXES) if path.is_dir() else [path]:
        for plane in _iterate_planes(file):
            if not np.isfinite(plane).all():
                raise InputError(f"{file}: has values that are not finite")
            grey = images.convert_channels(np.abs(plane.astype(np.float32)), 1, str(file))
            shape = tuple(max(round(size * SOURCE_SIZE / max(grey.shape[:2])), 1) for size in grey.shape[:2])
            resized = images.resize_image(grey, shape, Image.Resampling.LANCZOS)[..., 0]
            peak = np.percentile(resized, 99.9)
            if peak > 0 and np.mean(resized > 0.1 * peak) >= MIN_FILLED_FRACTION:
                pixels = np.round(255 * (resized / peak).clip(0, 1)).astype(np.uint8)
                sources.append(crop_or_pad_centre(pixels, (SOURCE_SIZE, SOURCE_SIZE)))
    if len(sources) < 2:
        raise InputError(f"{path}: has {len(sources)} image(s) that are not blank; training needs at least 2")
    return np.stack(sources)
