"""Reconstruction from a non-image measurement, such as a sinogram, read from a file or simulated from an image."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from rcgan_jax.batch import Batch
from rcgan_jax.data.pipeline import stack_examples
from rcgan_jax.errors import InputError
from rcgan_jax.inference.restoration import Restoration, Tile, get_colour_warnings
from rcgan_jax.io import image_arrays
from rcgan_jax.io.images import RasterImage
from rcgan_jax.problems.sensing import SensingProblem, check_image_size
from rcgan_jax.sampling.sampler import Sampler


class Measurement(NamedTuple):
    name: str
    y: np.ndarray  # of an image between 0 and 1


def read_measurements(problem: SensingProblem, path: Path) -> list[Measurement]:
    """Return the measurements in `path`, or an empty list unless it is an array of y's shape."""
    arrays = problem.parse_measurements(image_arrays.read_array(path)) if image_arrays.is_array_file(path) else None
    if arrays is None:
        return []
    if not np.isfinite(arrays).all():
        raise InputError(f"{path}: has values that are not finite")
    return [Measurement(str(path), y.astype("F" if y.dtype.kind == "c" else "f")) for y in arrays]


def restore_measurement(
    sampler: Sampler, problem: SensingProblem, source: RasterImage | Measurement, key: Array, sample_count: int
) -> Restoration:
    data, op = problem.config.data, problem.operator
    assert op is not None
    if isinstance(source, Measurement):
        example, dtype, (black, white), warnings = Batch(None, op, source.y), np.dtype("f"), data.range or (0, 1), []  # type: ignore[arg-type]
        shape = op.domain(source.y[None]).shape[1:]  # type: ignore[arg-type]
        check_image_size(source.name, shape)
    else:
        example = problem.make_full_image_example(source, np.random.default_rng(np.asarray(jax.random.key_data(key))))
        dtype, (black, white), shape = source.pixels.dtype, source.get_value_range(data.range), example.x.shape
        warnings = ["it is an image, so its measurement is simulated", *get_colour_warnings(shape[2], source)]
    size = example.target_size or shape[:2]
    if isinstance(source, RasterImage) and size != source.pixels.shape[:2]:
        warnings.append(f"its central square is resized to the operator's {size[0]}×{size[1]}")
    region = slice(0, size[0]), slice(0, size[1])

    def generate_tiles() -> Iterator[Tile]:
        y = jax.jit(Batch.compute_measurement)(stack_examples([example]))
        images = np.asarray(sampler.draw_images(key, y, op, sample_count))[0, :, *region]
        yield Tile(region, np.float32(black) + np.float32(white - black) * images)

    output_image = RasterImage(source.name, np.broadcast_to(dtype.type(0), (*size, shape[2])))
    return Restoration(output_image, region, generate_tiles(), warnings)
