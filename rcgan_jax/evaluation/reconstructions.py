"""Reconstructions that no sampler computes, attached to the test examples so that they are scored in the same way."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rcgan_jax.batch import Batch
from rcgan_jax.data.partitioning import PerFileExampleSets
from rcgan_jax.errors import InputError
from rcgan_jax.io.reconstructions import find_reconstruction, read_reconstruction
from rcgan_jax.ops.spatial import crop_or_pad_centre

logger = logging.getLogger(__name__)

SCALE_TOLERANCE = 1.25


class ReconstructedBatch(Batch):
    reconstruction: Any = None  # (batch, *target_size): scored instead of the sampler's estimate


def attach_reconstructions(
    sets: PerFileExampleSets, reconstruct: Callable[[int, Sequence[Batch]], Any]
) -> PerFileExampleSets:
    """`reconstruct` maps a scan's index and one set of its examples to their images."""

    def read_sets(index: int) -> Iterator[list[Batch]]:
        for examples in sets.readers[index]():
            pairs = zip(examples, reconstruct(index, examples), strict=True)
            yield [ReconstructedBatch(**vars(example), reconstruction=image) for example, image in pairs]

    return replace(sets, readers=[partial(read_sets, index) for index in range(len(sets.readers))])


def attach_stored_reconstructions(
    sets: PerFileExampleSets, directory: Path, label: str, has_known_masks: bool
) -> PerFileExampleSets:
    """Attach another tool's files. `has_known_masks` is whether that tool can undersample a scan as `sets` does."""
    paths = [find_reconstruction(directory, scan.path) for scan in sets.scans]

    def read_images(index: int, examples: Sequence[Any]) -> np.ndarray:
        if examples[0].y is None and not has_known_masks:
            raise InputError(
                f"{directory}: these reconstructions cannot be of the run's random masks; pass the undersampled scans "
                "with --truth, or a protocol such as --acceleration fastmri_random_4"
            )
        size = examples[0].target_size
        truth = np.stack([np.linalg.norm(crop_or_pad_centre(example.x, size), axis=-1) for example in examples])
        images = read_reconstruction(paths[index], truth.shape) / examples[0].peak
        return _match_scale(images, truth, paths[index], label).astype(np.float32)

    return attach_reconstructions(sets, read_images)


def _match_scale(images: np.ndarray, truth: np.ndarray, path: Path, label: str) -> np.ndarray:
    """Tools normalise their FFTs and outputs differently. Images in the units of `truth` are unchanged."""
    scale = np.vdot(images, truth) / np.vdot(images, images)
    if 1 / SCALE_TOLERANCE <= scale <= SCALE_TOLERANCE:
        return images
    message = "%s is not in the units of its scan. It was scaled to fit the truth, so its scores are optimistic."
    logger.warning(message, path, extra={"subject": f"A file of {label}"})
    return scale * images
