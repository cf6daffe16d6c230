"""Gaussians over real images (..., H, W, C), and the one whose precision has a sparse Cholesky factor."""

import math
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.random import ensure_typed_key, sample_normal
from rcgan_jax.supn.factor import IMAGE_AXES, SparseFactor

LOG_2PI = math.log(2 * math.pi)
VARIANCE_CHUNK_SIZE = 8

EntryIndex = tuple[int, int, int]  # row, column and channel


def sample_normal_like(keys: Array, template: Array) -> Array:
    """Return standard normal noise with the shape and dtype of `template`. `keys` spans its leading axes."""
    return sample_normal(keys.ravel(), template.shape[keys.ndim :], template.dtype).reshape(template.shape)


class ImageGaussian(struct.PyTreeNode):
    """A Gaussian that never forms its covariance. Leading axes are a batch of distributions."""

    mean: Array  # (..., H, W, C)

    def sample_residual(self, keys: Array) -> Array:
        """Return one sample minus the mean. `keys` is one key, or one for each distribution."""
        raise NotImplementedError

    def covariance_times(self, v: Array) -> Array:
        """Return the product of the covariance and `v` (..., H, W, C)."""
        raise NotImplementedError

    def scale_distribution(self, scale: Array) -> Self:
        """Return the distribution of `scale`·x, for a positive `scale` of shape (..., 1, 1, 1)."""
        raise NotImplementedError

    @partial(jax.jit, static_argnames="num_samples")
    def sample(self, key: Array, num_samples: int = 1) -> Array:
        """Return exact samples (num_samples, ..., H, W, C)."""
        return self.mean + jax.vmap(self.sample_residual)(_split_key(key, num_samples))

    def covariance_row(self, entry: EntryIndex) -> Array:
        """Return the covariance (..., H, W, C) of one (row, column, channel) with every entry."""
        image = self.mean.shape[-3:]
        if len(entry) != 3 or any(isinstance(i, int) and not 0 <= i < n for i, n in zip(entry, image, strict=True)):
            raise InputError(f"{entry} is not a (row, column, channel) of images of shape {image}")
        return self.covariance_times(jnp.zeros_like(self.mean).at[..., *entry].set(1))

    @partial(jax.jit, static_argnames="num_samples")
    def variance_map(self, key: Array, num_samples: int = 256) -> Array:
        """Estimate the variances (..., H, W, C) in constant memory, with a relative error of √(2 / num_samples)."""
        chunks = _split_key(key, num_samples).reshape(-1, math.gcd(num_samples, VARIANCE_CHUNK_SIZE))

        def add_squares(total: Array, keys: Array) -> tuple[Array, None]:
            return total + jnp.sum(jax.vmap(self.sample_residual)(keys) ** 2, axis=0), None

        return jax.lax.scan(add_squares, jnp.zeros_like(self.mean), chunks)[0] / num_samples


def _split_key(key: Array, num_samples: int) -> Array:
    if num_samples < 1:
        raise InputError(f"num_samples is {num_samples}; it must be at least 1")
    return jax.random.split(ensure_typed_key(key), num_samples)


class SparseGaussian(ImageGaussian):
    """N(mean, (UᵀU)⁻¹), after Dorta et al. (CVPR 2018)."""

    factor: SparseFactor

    def log_density(self, x: Array) -> Array:
        whitened = self.factor.apply_matrix(x - self.mean)
        return jnp.sum(self.factor.log_diagonal - (whitened**2 + LOG_2PI) / 2, axis=IMAGE_AXES)

    def entropy(self) -> Array:
        return jnp.sum((1 + LOG_2PI) / 2 - self.factor.log_diagonal, axis=IMAGE_AXES)

    def sample_residual(self, keys: Array) -> Array:
        return self.factor.solve(sample_normal_like(keys, self.mean))

    def covariance_times(self, v: Array) -> Array:
        # In the other order the solves would give (UUᵀ)⁻¹.
        return self.factor.solve(self.factor.solve(v, transposed=True))

    def scale_distribution(self, scale: Array) -> Self:
        factor = SparseFactor(self.factor.log_diagonal - jnp.log(scale), self.factor.weights / scale[..., None])
        return self.replace(mean=scale * self.mean, factor=factor)
