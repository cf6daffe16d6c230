"""The simulator's random numbers."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

UNIFORM_POOL_SIZE, NORMAL_POOL_SIZE = 2**10, 2**17


def _build_interpolation_matrix(source_size: int, target_size: int) -> np.ndarray:
    """Gaussian weights (target_size, source_size) that map white noise to a smooth signal of unit variance."""
    distance = np.subtract.outer(np.linspace(0, source_size - 1, target_size), np.arange(source_size))
    weights = np.exp(-0.5 * (distance / 0.7) ** 2)
    weights *= weights > 1e-8  # subnormal floats are slow on a CPU
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


class RandomSource:
    """Slices all values from two pre-drawn pools, since a key for each would dominate the compilation time."""

    def __init__(self, key: Array) -> None:
        uniform_key, normal_key, self._key = jax.random.split(key, 3)
        self._pools = jax.lax.optimization_barrier(
            {
                "uniform": jax.random.uniform(uniform_key, (UNIFORM_POOL_SIZE,)),
                "normal": jax.random.normal(normal_key, (NORMAL_POOL_SIZE,)),
            }
        )
        self._offsets = dict.fromkeys(self._pools, 0)

    def _take_values(self, distribution: str, shape: tuple[int, ...]) -> Array:
        start = self._offsets[distribution]
        self._offsets[distribution] = stop = start + math.prod(shape)
        return self._pools[distribution][start:stop].reshape(shape)

    def split_key(self) -> Array:
        """A key for an array that is too large for the pools."""
        self._key, key = jax.random.split(self._key)
        return key

    def draw_uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: tuple[int, ...] = ()) -> Array:
        return low + self._take_values("uniform", shape) * (high - low)  # type: ignore[operator]

    def draw_log_uniform(self, low: float, high: float, shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(self.draw_uniform(math.log(low), math.log(high), shape))

    def draw_bernoulli(self, probability: float, shape: tuple[int, ...] = ()) -> Array:
        return self.draw_uniform(shape=shape) < probability

    def draw_normal(self, *shape: int) -> Array:
        return self._take_values("normal", shape)

    def draw_complex_normal(self, *shape: int) -> Array:
        return jax.lax.complex(self.draw_normal(*shape), self.draw_normal(*shape)) * 0.5**0.5

    def draw_field(self, grid_size: int, shape: tuple[int, ...]) -> Array:
        """A smooth Gaussian field of unit variance, of `shape` (..., H, W), interpolated from grid_size² points."""
        along_height, along_width = (_build_interpolation_matrix(grid_size, size) for size in shape[-2:])
        white_noise = self.draw_normal(*shape[:-2], grid_size, grid_size)
        return jnp.einsum("...ij,hi,wj->...hw", white_noise, along_height, along_width, precision="highest")
