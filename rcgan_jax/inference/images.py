"""`sample`: from image files to files of posterior samples."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rcgan_jax.data import inpainting_masks
from rcgan_jax.data.images import ImageProblem
from rcgan_jax.errors import InputError
from rcgan_jax.inference import outputs, png_output
from rcgan_jax.inference.measurements import read_measurements, restore_measurement
from rcgan_jax.inference.restoration import Restoration, Tile, inpaint_image, restore_image, sample_training_mask
from rcgan_jax.io import image_arrays
from rcgan_jax.io.images import IMAGE_SUFFIXES, find_images, read_image
from rcgan_jax.problems.loaded_run import LoadedRun
from rcgan_jax.problems.sensing import SensingProblem
from rcgan_jax.runtime.progress import make_progress_bar
from rcgan_jax.sampling.sampler import Sampler

logger = logging.getLogger(__name__)

MAX_SAMPLE_ENTRIES = 2**32  # in the samples of one image


def sample_images(run: LoadedRun, request: outputs.SampleRequest, mask: Path | None = None) -> list[Path]:
    """Sample an image, an array of images or a directory of them. Return what was written.

    `mask` is a file, or a directory of files named as the images.
    """
    as_png = (request.suffix or request.output_path.suffix.lower()) == ".png"
    request.check_options(min_samples=1 if as_png else 2)  # a single PNG needs no standard deviation
    problem = run.problem
    assert isinstance(problem, ImageProblem)
    pairs = outputs.resolve_output_paths(_find_inputs(request.input_path, mask), request)
    sample_count = request.num_samples if run.sampler.draws_samples else 1
    job = _ImageSamplingJob(run.sampler, problem, mask, request.seed, sample_count)
    if mask is None and problem.input_type == "masked_image":
        logger.info("No --mask was given, so a mask from the training distribution is applied to each image.")
    if len(pairs) > 1:
        for path, destination in pairs.items():
            job.check_input(path, destination)  # a bad image stops the command before anything is written
    with make_progress_bar("Sampling", "file", pairs.items()) as remaining:
        describe_input = partial(request.describe_input, inputs=pairs)
        return [file for path, output in remaining for file in job.write_samples(path, output, describe_input)]


def _find_inputs(source: Path, mask: Path | None) -> list[Path]:
    if not source.exists():
        raise InputError(f"{source}: no such file or directory")
    if not source.is_dir():
        return [source]
    paths = find_images(source, "*", IMAGE_SUFFIXES | {".npy"})
    return [path for path in paths if not (mask and mask.exists() and path.samefile(mask))]


@dataclass(frozen=True)
class _ImageSamplingJob:
    sampler: Sampler
    problem: ImageProblem
    mask_path: Path | None
    seed: int
    sample_count: int

    def _get_missing_mask(self, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        mask = self.mask_path
        if mask is None:
            return sample_training_mask(self.problem, shape, self.seed)
        if mask.is_dir():
            matches = [file for file in mask.iterdir() if file.stem == path.stem]
            if len(matches) != 1:
                raise InputError(f"{mask}: must hold one mask named {path.stem}, for {path}; it holds {len(matches)}")
            mask = matches[0]
        return inpainting_masks.fit_missing_mask(inpainting_masks.read_missing_mask(mask), shape, str(mask), str(path))

    def _read_inputs(self, path: Path) -> tuple[int, Iterable[Any]]:
        """Return the number of images or measurements in `path`, and an iterable of them."""
        if isinstance(self.problem, SensingProblem) and (measurements := read_measurements(self.problem, path)):
            return len(measurements), measurements
        if not image_arrays.is_array_file(path):
            return 1, [read_image(path)]
        stack = image_arrays.read_image_stack(path)
        if (len(stack), stack.shape[-1], self.problem.y_shape[-1]) == (3, 1, 3):
            raise InputError(f"{path}: may be three grey images or one in colour; store colour as (H, W, 3)")
        return len(stack), (image_arrays.get_stack_image(stack, i, str(path)) for i in range(len(stack)))

    def _prepare_restorations(self, path: Path, destination: Path) -> tuple[int, Iterator[Restoration]]:
        """Return the number of images in `path`, and a validated, lazily sampled restoration of each."""
        (image_count, inputs), count = self._read_inputs(path), self.sample_count

        def generate_restorations() -> Iterator[Restoration]:
            missing_mask = None
            for index, image in enumerate(inputs):
                key = jax.random.fold_in(jax.random.key(self.seed), index)
                if isinstance(self.problem, SensingProblem):
                    restoration = restore_measurement(self.sampler, self.problem, image, key, count)
                elif self.problem.input_type == "masked_image":
                    if missing_mask is None:
                        missing_mask = self._get_missing_mask(path, image.pixels.shape[:2])
                    restoration = inpaint_image(self.sampler, self.problem, image, missing_mask, key, count)
                else:
                    restoration = restore_image(self.sampler, self.problem, image, key, count)
                if (max_count := MAX_SAMPLE_ENTRIES // restoration.output_image.pixels.size) < count:
                    raise InputError(f"{path}: is so large that --num-samples can be at most {max_count}")
                if destination.suffix.lower() == ".png":
                    png_output.check_png_output(destination, restoration.output_image, image_count)
                yield replace(restoration, tiles=map(_check_tile_finite, restoration.tiles))

        return image_count, generate_restorations()

    def check_input(self, path: Path, destination: Path) -> None:
        for _ in self._prepare_restorations(path, destination)[1]:
            pass

    def write_samples(
        self, path: Path, destination: Path, describe_input: Callable[[Path], dict[str, str]]
    ) -> list[Path]:
        image_count, restorations = self._prepare_restorations(path, destination)
        first = next(restorations)
        for warning in first.warnings:
            logger.warning("%s: %s.", path, warning)
        if destination.suffix.lower() == ".png":
            return png_output.write_png_samples(destination, first, self.sample_count, describe_input(path))
        with outputs.open_sample_writer(destination, image_count, seed=self.seed, **describe_input(path)) as output:
            for index, restoration in enumerate(chain([first], restorations)):
                _store_restoration(output, index, restoration, self.sample_count)
                output.stream.check_for_errors()
        return [destination]


def _check_tile_finite(tile: Tile) -> Tile:
    outputs.check_finite(tile.samples)
    return tile


def _store_restoration(output: outputs.SampleWriter, index: int, restoration: Restoration, count: int) -> None:
    """Write tile by tile, since the samples of a large image can exceed memory. Greyscale has no channel axis."""
    pixels = restoration.output_image.pixels
    channels = 0 if pixels.shape[-1] == 1 else slice(None)
    base_image = pixels[..., channels]
    shapes = {"samples": [count], "reconstruction": [], "std": []} if count > 1 else {"reconstruction": []}
    arrays = {
        name: output.file.require_dataset(name, (output.slice_count, *counts, *base_image.shape), np.float32)
        for name, counts in shapes.items()
    }
    if restoration.missing_mask is not None:
        masks = output.file.require_dataset("mask", (output.slice_count, *base_image.shape[:2]), bool)
        masks[index] = ~restoration.missing_mask
        for name, array in arrays.items():
            array[index] = np.zeros(base_image.shape, np.float32) if name == "std" else base_image.astype(np.float32)
    for tile in restoration.tiles:
        mean, std = tile.compute_mean_and_std()
        for name, array in arrays.items():
            values = {"samples": tile.samples, "reconstruction": mean, "std": std}[name]
            array[index, *[slice(None)] * len(shapes[name]), *tile.region] = values[..., channels]
