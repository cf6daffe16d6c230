"""The sparse upper-triangular factor U of a precision matrix UᵀU, on real images (..., H, W, C)."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.supn.banded import BandedMatrix
from rcgan_jax.supn.wavefront import Tap, back_substitute

IMAGE_AXES = (-3, -2, -1)


def stencil(radius: int, channels: int) -> list[Tap]:
    """Return the (row, column, channel) offsets of U's off-diagonals: 2r(r + 1) pixels, then the later channels."""
    window = itertools.product(range(radius + 1), range(-radius, radius + 1))
    return [(a, b, 0) for a, b in window if (a, b) > (0, 0)] + [(0, 0, d) for d in range(1, channels)]


def count_factor_maps(radius: int, channels: int) -> int:
    """Return the number of U's parameters per pixel."""
    return channels * (1 + 2 * radius * (radius + 1)) + math.comb(channels, 2)


class SparseFactor(struct.PyTreeNode):
    """(Uv)[p] = exp(log_diagonal[p])·v[p] + Σₖ weights[k, p]·v[p + taps[k]], with v zero outside the image.

    Leading axes are a batch of factors, and broadcast against those of v.
    """

    log_diagonal: Array  # (..., H, W, C)
    weights: Array  # (..., taps, H, W, C)

    @classmethod
    def from_maps(cls, maps: Array, channels: int) -> "SparseFactor":
        """From maps (..., H, W, `count_factor_maps`): the diagonal, each tap's weights, the channel pairs."""
        offset = maps.shape[-1] - math.comb(channels, 2)
        spatial = jnp.moveaxis(maps[..., :offset].reshape(*maps.shape[:-1], -1, channels), -2, -4)
        weights = [spatial[..., 1:, :, :, :]]
        for d in range(1, channels):
            coupling, offset = maps[..., None, :, :, offset : offset + channels - d], offset + channels - d
            weights.append(jnp.pad(coupling, [(0, 0)] * maps.ndim + [(0, d)]))
        return cls(spatial[..., 0, :, :, :], jnp.concatenate(weights, axis=-4))

    @property
    def taps(self) -> list[Tap]:
        tap_count, *image = self.weights.shape[-4:]
        taps = stencil(math.isqrt(max(tap_count - image[-1] + 1, 0) // 2), image[-1])
        if self.weights.ndim < 4 or len(taps) != tap_count or tuple(image) != self.log_diagonal.shape[-3:]:
            raise InputError(
                f"weights of shape {self.weights.shape} do not fit a diagonal of shape {self.log_diagonal.shape}; "
                "expected (..., 2r(r + 1) + C - 1, H, W, C) for a radius r"
            )
        return taps

    def build_matrix(self) -> BandedMatrix:
        """Return U by diagonals, the main one first. Reuse the result for repeated products."""
        height, width, channels = image = self.log_diagonal.shape[-3:]
        taps = np.array([(0, 0, 0), *self.taps])
        indices = jnp.indices(image, sparse=True)
        i, j, c = (index + taps[:, axis, None, None, None] for axis, index in enumerate(indices))
        is_inside = (i < height) & (j >= 0) & (j < width) & (c < channels)
        entries = jnp.concatenate([jnp.exp(self.log_diagonal)[..., None, :, :, :], self.weights], axis=-4)
        bands = jnp.where(is_inside, entries, 0).reshape(*entries.shape[:-3], -1)
        return BandedMatrix(jnp.moveaxis(bands, -2, 0), tuple((taps @ (width * channels, channels, 1)).tolist()))

    @jax.jit
    def apply_matrix(self, v: Array) -> Array:
        return self.build_matrix().apply_matrix(self._check_images(v))

    @partial(jax.jit, static_argnames="transposed")
    def solve(self, target: Array, transposed: bool = False) -> Array:
        """Return U⁻¹·target, or U⁻ᵀ·target, (..., H, W, C). A gradient costs one more solve and stores no steps."""
        target = self._check_images(target) + jnp.zeros_like(self.log_diagonal)
        upper = self.build_matrix()
        lower = upper.transpose_matrix()

        def solve_triangular(bands: Array, b: Array) -> Array:
            solve_batch = jnp.vectorize(partial(back_substitute, self.taps), signature="(k,n),(h,w,c)->(h,w,c)")
            return solve_batch(jnp.moveaxis(bands, 0, -2), b)

        # With its entries in reverse order, Uᵀ is upper triangular and has U's taps.
        solvers = (
            lambda _, b: solve_triangular(upper.bands, b),
            lambda _, b: jnp.flip(solve_triangular(lower.bands[..., ::-1], jnp.flip(b, IMAGE_AXES)), IMAGE_AXES),
        )
        matrix, solvers = (lower, solvers[::-1]) if transposed else (upper, solvers)
        return jax.lax.custom_linear_solve(matrix.apply_matrix, target, *solvers)

    def _check_images(self, v: Array) -> Array:
        if v.shape[-3:] != (shape := self.log_diagonal.shape[-3:]) or jnp.iscomplexobj(v):
            raise InputError(f"expected real images that end in shape {shape}, got {v.dtype} of {v.shape}")
        return v
