"""Tiled sampling of an image of any size with a sampler that was trained at a fixed size."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from PIL import Image

from rcgan_jax.data import inpainting_masks
from rcgan_jax.data.images import ImageProblem
from rcgan_jax.errors import InputError
from rcgan_jax.io.images import RasterImage, ValueRange, convert_channels, resize_image
from rcgan_jax.ops.spatial import crop_or_pad_centre
from rcgan_jax.problems.inpainting import make_inpainting_operator
from rcgan_jax.problems.paired import Paired
from rcgan_jax.sampling.sampler import Sampler

MAX_TILE_ENTRIES = 2**24
# In pixels of x. Sides are rounded up, so that images of many sizes share a few compiled programs.
MAX_TILE_SIDE, TILE_STEP, TILE_MARGIN = 384, 64, 16
Region = tuple[slice, slice]


class Tile(NamedTuple):
    region: Region
    samples: np.ndarray  # (P, rows, columns, channels), in the units of the output image

    def compute_mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """From differences to the first sample, so that both are exact where all samples agree."""
        first, count = self.samples[0], len(self.samples)
        shift = sum(sample - first for sample in self.samples) / np.float32(count)
        squares = sum(np.square(sample - first - shift, dtype=np.float64) for sample in self.samples)
        return first + shift, np.sqrt(squares / max(count - 1, 1)).astype(np.float32)


@dataclass(frozen=True)
class Restoration:
    """Each sample equals `output_image` outside `region`, which `tiles` cover. Tiles are sampled lazily."""

    output_image: RasterImage
    region: Region
    tiles: Iterator[Tile]
    warnings: list[str]
    missing_mask: np.ndarray | None = None


def get_colour_warnings(run_channels: int, image: RasterImage) -> list[str]:
    return ["it has colour, but the run sees only grey"] * (run_channels == 1 and image.is_colour)


def _find_bounding_box(missing: np.ndarray) -> Region:
    rows, columns = (np.flatnonzero(missing.any(axis=axis)) for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _choose_window(box: Region, shape: tuple[int, ...], side: int, central: bool) -> Region:
    """Return a square of size `side` around `box`, extended only along axes where the box is larger."""

    def choose_span(span: slice, length: int) -> slice:
        size = min(max(side, span.stop - span.start), length)
        target = (length - size if central else span.start + span.stop - size) // 2
        start = min(max(target, span.stop - size, 0), span.start, length - size)
        return slice(start, start + size)

    return choose_span(box[0], shape[0]), choose_span(box[1], shape[1])


def sample_training_mask(problem: ImageProblem, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Sample a missing-pixel mask as in training, in the central square of an image of `shape`."""
    size, side = problem.config.data.size, min(shape)
    observed = vars(problem.measure(np.zeros((size, size, 1), np.float32), np.random.default_rng(seed)).op)["mask"]
    square = inpainting_masks.resize_missing_mask(np.asarray(observed)[..., 0] == 0, (side, side))
    return crop_or_pad_centre(square, shape)


def inpaint_image(
    sampler: Sampler, problem: ImageProblem, image: RasterImage, missing: np.ndarray, key: Array, count: int
) -> Restoration:
    """Downsample a window around the missing pixels to the training size, inpaint it, and upsample those pixels."""
    data, box = problem.config.data, _find_bounding_box(missing)
    train_size, (black, white) = (data.size, data.size), image.get_value_range(data.range)
    side = max(data.size, *(2 * (span.stop - span.start) for span in box)) if problem.use_crops else min(missing.shape)
    window = _choose_window(box, missing.shape, min(side, *missing.shape), central=not problem.use_crops)
    # Only known pixels are averaged, so the values of missing pixels never reach the network.
    observed = (~missing[window]).astype(np.float32)[..., None]
    pixels = image.normalise_pixels(data.range, window, ignore_mask=missing[window])
    pixels = convert_channels(pixels, data.channels, image.name)
    small_missing = inpainting_masks.resize_missing_mask(missing[window], train_size)
    op = make_inpainting_operator(small_missing)
    y = op.mask * resize_image(pixels * observed, train_size) / np.maximum(resize_image(observed, train_size), 1e-6)
    warnings = get_colour_warnings(problem.y_shape[-1], image)
    if problem.operator is not None and np.sum(vars(problem.operator)["mask"] != op.mask) > small_missing.sum() / 3:
        warnings.append(
            "the run was trained on one fixed mask, and this is another, so the result may be poor "
            "(--config.mask.patterns=boxes,strokes trains for any)"
        )

    def generate_tiles() -> Iterator[Tile]:
        draws = np.asarray(sampler.draw_images(key, y[None], op, count))[0]
        draws = convert_channels(draws, image.channel_count, image.name)
        inpainted = np.float32(black) + np.float32(white - black) * draws
        (rows, columns), (top, left) = box, (span.start for span in window)
        step = max(MAX_TILE_ENTRIES // (count * (columns.stop - columns.start) * image.channel_count), 1)
        for first in range(rows.start, rows.stop, step):
            region = slice(first, min(first + step, rows.stop)), columns
            crop = slice(first - top, region[0].stop - top), slice(columns.start - left, columns.stop - left)
            samples = np.stack([resize_image(x, observed.shape[:2], Image.Resampling.BICUBIC, crop) for x in inpainted])
            np.copyto(samples, image.pixels[region], where=~missing[region][..., None])
            yield Tile(region, samples)

    output_image = image
    if image.alpha is not None:  # inpainted pixels are opaque
        output_image = replace(image, alpha=np.where(missing[..., None], image.get_value_range()[1], image.alpha))
    return Restoration(output_image, box, generate_tiles(), warnings, missing)


def _split_into_tiles(length: int, train_size: int, factor: int, any_size: bool) -> tuple[int, list[tuple[int, ...]]]:
    """Along one axis of y, return the tile size and each tile's (start, output start, output stop)."""
    side, margin = train_size, train_size // 4
    if any_size and length > train_size:
        step, largest, margin = (max(pixels // factor, 1) for pixels in (TILE_STEP, MAX_TILE_SIDE, TILE_MARGIN))
        inner = max(length - 2 * margin, 1)
        side = math.ceil((inner / math.ceil(inner / (largest - 2 * margin)) + 2 * margin) / step) * step
    count = 1 if length <= side else math.ceil((length - 2 * margin) / (side - 2 * margin))
    starts = np.linspace(0, max(length - side, 0), count).round().astype(int)
    boundaries = [0, *((starts[1:] + starts[:-1] + side) // 2), length]
    return side, list(zip(starts, boundaries, boundaries[1:], strict=False))


def _get_output_range(problem: ImageProblem, image: RasterImage) -> tuple[np.dtype, ValueRange]:
    if not isinstance(problem, Paired):
        return image.pixels.dtype, image.get_value_range(problem.config.data.range)
    value_range = problem.config.data.range
    return (np.dtype(np.float32), value_range) if value_range else (np.dtype(np.uint8), (0, 255))


def restore_image(sampler: Sampler, problem: ImageProblem, image: RasterImage, key: Array, count: int) -> Restoration:
    """Treat `image` as a measurement of the problem's fixed operator, and sample it in overlapping tiles."""
    op, y_shape, (height, width) = problem.operator, problem.y_shape, image.pixels.shape[:2]
    if op is None or len(y_shape) != 3:
        raise InputError("this problem's operator varies, or its y is no image; sample it through rcgan_jax.load")
    if not problem.local and (height, width) != y_shape[:2]:
        raise InputError(f"{image.name}: is {height}×{width}, and this run takes only {y_shape[0]}×{y_shape[1]}")
    y = convert_channels(image.normalise_pixels(problem.y_range), y_shape[2], image.name)
    *x_size, x_channels = op.domain(np.zeros((1, *y_shape), np.float32)).shape[1:]  # type: ignore[arg-type]
    channels = image.channel_count if x_channels == y_shape[2] else x_channels
    dtype, (black, white) = _get_output_range(problem, image)
    shape = (height * x_size[0] // y_shape[0], width * x_size[1] // y_shape[1], channels)
    profile = image.icc_profile if channels == image.channel_count else None
    output_image = RasterImage(image.name, np.broadcast_to(dtype.type(0), shape), icc_profile=profile)

    def scale_span(axis: int, start: int, stop: int) -> slice:
        return slice(start * x_size[axis] // y_shape[axis], stop * x_size[axis] // y_shape[axis])

    def generate_tiles() -> Iterator[Tile]:
        any_size = sampler.generator.supports_variable_size
        (tile_height, rows), (tile_width, columns) = (
            _split_into_tiles(y.shape[axis], y_shape[axis], max(x_size[axis] // y_shape[axis], 1), any_size)
            for axis in (0, 1)
        )
        padded = np.pad(y, ((0, max(tile_height - height, 0)), (0, max(tile_width - width, 0)), (0, 0)), "symmetric")
        for index, ((top, *row_span), (left, *column_span)) in enumerate(itertools.product(rows, columns)):
            tile_y = padded[None, top : top + tile_height, left : left + tile_width]
            draws = np.asarray(sampler.draw_images(jax.random.fold_in(key, index), tile_y, op, count))
            crop = scale_span(0, *np.subtract(row_span, top)), scale_span(1, *np.subtract(column_span, left))
            pixels = convert_channels(draws[0, :, *crop], channels, image.name)
            samples = np.float32(black) + np.float32(white - black) * pixels
            yield Tile((scale_span(0, *row_span), scale_span(1, *column_span)), samples)

    region = slice(0, shape[0]), slice(0, shape[1])
    return Restoration(output_image, region, generate_tiles(), get_colour_warnings(y_shape[2], image))
