"""The inpainting problem, with a fixed mask or random masks."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data import inpainting_masks
from rcgan_jax.data.images import ImageProblem
from rcgan_jax.errors import InputError, get_option
from rcgan_jax.physics import Masking, Operator


def make_inpainting_operator(missing_mask: np.ndarray) -> Masking:
    return Masking((~missing_mask).astype(np.float32)[..., None])


class Inpainting(ImageProblem):
    input_type = "masked_image"

    def __init__(self, config: ConfigDict, operator: Operator | None = None) -> None:
        self.patterns = [get_option("mask.patterns", name, inpainting_masks.PATTERNS) for name in config.mask.patterns]
        super().__init__(config, operator)
        if config.data.noise:
            raise InputError("inpainting keeps the known pixels as they are, so data.noise must be 0")
        if self.operator is None:
            self.groups = tuple(config.mask.patterns)
        if config.generator.get("sees_mask", False) is None:
            config.generator.sees_mask = self.operator is None

    def make_operator(self) -> Operator | None:
        size, file = self.config.data.size, self.config.mask.file
        if file:
            mask = inpainting_masks.read_missing_mask(Path(file).expanduser())
            mask = inpainting_masks.fit_missing_mask(mask, (size, size), file, "the training images")
            return make_inpainting_operator(mask)
        is_fixed = self.patterns == [inpainting_masks.make_centre_mask]
        return make_inpainting_operator(inpainting_masks.make_centre_mask(size)) if is_fixed else None

    def measure(self, x: np.ndarray, rng: Generator) -> Batch:
        if self.operator is not None:
            return super().measure(x, rng)
        group = rng.integers(len(self.patterns))
        return Batch(x, make_inpainting_operator(self.patterns[group](len(x), rng)), group=group)  # type: ignore[arg-type]
