"""Operators on real images (batch, H, W, channels). Their arrays may have a leading batch axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.physics.operator import Operator, jit_inline

# Blur's inverse is regularised for a signal std of 3 times the noise std.
BLUR_PRIOR_STD, BLUR_ITERATION_COUNT = 3.0, 8


def _make_upsampled_struct(y: Array, rows: int, columns: int, channels: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((len(y), y.shape[1] * rows, y.shape[2] * columns, channels), y.dtype)


class Downsampling(Operator):
    """Each pixel of y is the sum of a block of x times `weights` (rows, columns)."""

    weights: Array | np.ndarray

    @classmethod
    def from_factor(cls, factor: int) -> "Downsampling":
        """Return the operator that averages blocks of `factor` × `factor` pixels."""
        return cls(np.full((factor, factor), factor**-2, np.float32))

    def domain(self, y: Array) -> jax.ShapeDtypeStruct:
        return _make_upsampled_struct(y, self.weights.shape[-2], self.weights.shape[-1], y.shape[-1])

    def apply(self, x: Array) -> Array:
        (batch, height, width, channels), (rows, columns) = x.shape, self.weights.shape[-2:]
        if height % rows or width % columns:
            raise InputError(f"an image of {height}×{width} does not divide into blocks of {rows}×{columns}")
        blocks = x.reshape(batch, height // rows, rows, width // columns, columns, channels)
        return jnp.sum(blocks * jnp.asarray(self.weights)[..., None, :, None, :, None], axis=(2, 4))

    def pseudo_inverse(self, y: Array) -> Array:
        return self.adjoint(y) / jnp.sum(self.weights**2, axis=(-2, -1))[..., None, None, None]


class Blur(Operator):
    """Convolution with a centred `kernel` (rows, columns), with the image mirrored at its edges."""

    kernel: Array | np.ndarray

    @classmethod
    def from_gaussian(cls, std: float) -> "Blur":
        radius = int(np.ceil(3 * std))
        profile = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * std**2))
        return cls(np.outer(profile, profile).astype(np.float32) / np.float32(profile.sum() ** 2))

    @jit_inline
    def apply(self, x: Array) -> Array:
        rows, columns = self.kernel.shape[-2:]
        margins = [((length - 1) // 2, length // 2) for length in (rows, columns)]
        padded = jnp.pad(jnp.moveaxis(x, -1, 1), ((0, 0), (0, 0), *margins), mode="symmetric")
        size = padded.shape[2:]
        spectrum = jnp.fft.rfft2(padded) * jnp.fft.rfft2(self.kernel, size)[..., None, :, :]
        return jnp.moveaxis(jnp.fft.irfft2(spectrum, size)[..., rows - 1 :, columns - 1 :], 1, -1)

    def pseudo_inverse(self, y: Array) -> Array:
        """Regularised towards `y`, since the exact inverse mostly amplifies noise."""
        return y + self.compute_correction(y, self.adjoint(y), jnp.asarray(BLUR_PRIOR_STD), BLUR_ITERATION_COUNT)

    def project(self, x: Array, y: Array) -> Array:
        return x + super().pseudo_inverse(y - self.apply(x))


class Unknown(Operator):
    """A placeholder for paired data (x, y) without a forward model. It only upsamples y to the grid of x."""

    block: Array | np.ndarray  # has the shape (rows, columns, channels) of the part of x under one pixel of y

    def apply(self, x: Array) -> Array:
        raise InputError('paired arrays have no operator: use generator.name "comodgan", without data_consistency')

    def domain(self, y: Array) -> jax.ShapeDtypeStruct:
        return _make_upsampled_struct(y, *self.block.shape[-3:])

    def compute_condition(self, y: Array) -> Array:
        return jnp.repeat(jnp.repeat(y, self.block.shape[-3], axis=1), self.block.shape[-2], axis=2)

    def compute_visibility(self, y: Array) -> Array:
        return jnp.ones_like(self.compute_condition(y))

    def pseudo_inverse(self, y: Array) -> Array:
        """For metrics and figures only: the condition, averaged over channels if x has a different channel count."""
        image, shape = self.compute_condition(y), self.domain(y).shape
        return image if image.shape == shape else jnp.broadcast_to(image.mean(axis=-1, keepdims=True), shape)
