"""Inpainting masks: boolean arrays (H, W) that are True where pixels are missing."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.io.images import convert_channels, resize_image

ASPECT_TOLERANCE = 0.02
MAX_GREY_FRACTION = 0.2  # allows antialiased edges


def make_centre_mask(size: int, rng: Generator | None = None) -> np.ndarray:
    """The paper's square, of half the side."""
    mask = np.zeros((size, size), bool)
    mask[size // 4 : size - size // 4, size // 4 : size - size // 4] = True
    return mask


def sample_box_mask(size: int, rng: Generator) -> np.ndarray:
    """One to three rectangles, with sides from an eighth to five eighths of the image's."""
    mask = np.zeros((size, size), bool)
    for _ in range(rng.integers(1, 4)):
        height, width = rng.integers(size // 8, 5 * size // 8 + 1, 2)
        top, left = rng.integers(0, (size - height + 1, size - width + 1))
        mask[top : top + height, left : left + width] = True
    return mask


def sample_stroke_mask(size: int, rng: Generator) -> np.ndarray:
    """One to four random polylines with round joints, up to a sixth of `size` wide."""
    image = Image.new("1", (size, size))
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(1, 5)):
        vertex_count, width = rng.integers(2, 7), int(rng.integers(max(size // 64, 1), size // 6 + 1))
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 1.2, vertex_count).cumsum()
        steps = rng.uniform(0.1, 0.3, (vertex_count, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        points = ((rng.random(2) + steps.cumsum(axis=0)).clip(0, 1) * (size - 1)).round().tolist()
        draw.line(points, 1, width)
        for point in points:
            draw.circle(point, (width - 1) / 2, 1)
        draw.point(points, 1)
    return np.array(image)


PATTERNS = {"centre": make_centre_mask, "boxes": sample_box_mask, "strokes": sample_stroke_mask}


def read_missing_mask(path: Path) -> np.ndarray:
    """Read a mask from an image or .npy file that is white, or True, where pixels are missing."""
    image = image_arrays.read_single_image(path)
    # A label image has 1 for white, and an array of any type may have 255.
    peak = float(image.pixels.max())
    grey = convert_channels(image.normalise_pixels((0, peak or 1), background=0), 1, image.name)[..., 0]
    if np.mean(np.abs(grey - 0.5) < 0.25) > MAX_GREY_FRACTION:
        raise InputError(f"{path}: is largely grey or coloured; a mask is black, and white where pixels are missing")
    mask = grey > 0 if peak == 1 and image.pixels.dtype.kind == "u" else grey > 0.5
    if not mask.any() or mask.all():
        raise InputError(f"{path}: marks {'every' if mask.any() else 'no'} pixel as missing; white means missing")
    return mask


def resize_missing_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A pixel of the result is missing if any that it covers is."""
    return resize_image(mask.astype("f4")[..., None], shape, Image.Resampling.BOX)[..., 0] > 0


def fit_missing_mask(mask: np.ndarray, shape: tuple[int, ...], name: str, target: str) -> np.ndarray:
    """Resize `mask` to `shape`, which must have the same aspect ratio."""
    if abs(mask.shape[0] * shape[1] / (mask.shape[1] * shape[0]) - 1) > ASPECT_TOLERANCE:
        raise InputError(
            f"{name}: is {mask.shape[1]} wide and {mask.shape[0]} high, which does not fit {target}, "
            f"{shape[1]} wide and {shape[0]} high"
        )
    return resize_missing_mask(mask, shape)
