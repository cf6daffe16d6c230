"""Layers that the networks share. Images are (batch, H, W, channels)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops.convolution import convolve_same


class Conv3(nn.Module):
    """A 3×3 convolution with zero padding, in its input's precision."""

    features: int
    use_bias: bool = True
    gain: float = 1.0  # of the initial weights' variance

    @nn.compact
    def __call__(self, x: Array) -> Array:
        initialiser = nn.initializers.variance_scaling(self.gain, "fan_in", "uniform")
        kernel = self.param("kernel", initialiser, (3, 3, x.shape[-1], self.features)).astype(x.dtype)
        x = convolve_same(x, kernel)
        return x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype) if self.use_bias else x


def apply_pointwise(x: Array, features: int, gain: float = 1.0, name: str | None = None) -> Array:
    """A new 1×1 convolution, in its input's precision."""
    initialiser = nn.initializers.variance_scaling(gain, "fan_in", "uniform")
    return nn.Dense(features, dtype=x.dtype, kernel_init=initialiser, name=name)(x)


def apply_residual_block(h: Array, activate: Callable[[Array], Array] = nn.relu) -> Array:
    """A new block of two convolutions, added to its input."""
    width = h.shape[-1]
    return h + Conv3(width, gain=0.3)(activate(Conv3(width, gain=2.0)(activate(h))))


def apply_instance_norm(x: Array) -> Array:
    """Normalise each channel of each example, with float32 statistics and no scale or offset."""
    return jax.nn.standardize(x.astype(jnp.float32), axis=(1, 2), epsilon=1e-5).astype(x.dtype)
