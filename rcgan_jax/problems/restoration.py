"""Denoising, super-resolution and deblurring as problems."""

from pathlib import Path

import numpy as np

from rcgan_jax.data.images import ImageProblem
from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.physics import Blur, Downsampling, Masking, Operator


class Denoising(ImageProblem):
    local = True

    def make_operator(self) -> Operator:
        if not self.config.data.noise or self.config.data_consistency:
            raise InputError("denoising needs data.noise above 0 and data_consistency off, or every sample would be y")
        return Masking(np.ones((1, 1, 1), np.float32))  # the identity


class SuperResolution(ImageProblem):
    local = True

    def make_operator(self) -> Operator:
        factor, size = self.config.operator.factor, self.config.data.size
        if factor < 2 or size % factor:
            raise InputError(f"operator.factor is {factor}; it must be at least 2, and divide data.size, {size}")
        return Downsampling.from_factor(factor)


class Deblurring(ImageProblem):
    local = True

    def make_operator(self) -> Operator:
        settings, size = self.config.operator, self.config.data.size
        if not settings.kernel_file:
            if not 0 < settings.deviation < size / 6:
                raise InputError(f"operator.deviation is {settings.deviation}; it must be between 0 and data.size / 6")
            return Blur.from_gaussian(settings.deviation)
        path = settings.kernel_file
        kernel = image_arrays.read_single_image(Path(path).expanduser()).pixels.mean(axis=-1, dtype=float)
        if max(kernel.shape) > size or not 0 < kernel.sum() < np.inf:
            raise InputError(f"{path}: must have a positive sum, and sides of at most data.size, {size}")
        return Blur((kernel / kernel.sum()).astype(np.float32))
