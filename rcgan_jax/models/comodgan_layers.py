"""StyleGAN2's layers, with an equalised learning rate: weights are stored unscaled and scaled at each use."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops.resampling import convolve_unstrided

BASE_SIDE = 4
Convolution = Callable[[Array, Array], Array]


def apply_activation(h: Array) -> Array:
    return math.sqrt(2) * nn.leaky_relu(h, 0.2)


def _create_kernel(module: nn.Module, shape: tuple[int, ...], rate: float) -> Array:
    """Weights of variance 1 / fan-in, which learn `rate` times as fast as unit normal ones would."""
    return module.param("kernel", nn.initializers.normal(1 / rate), shape) * (rate / math.sqrt(math.prod(shape[:-1])))


class Dense(nn.Module):
    """Linear, in float32."""

    features: int
    rate: float = 1.0
    bias_rate: float = 1.0
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = _create_kernel(self, (x.shape[-1], self.features), self.rate)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), (self.features,))
        return x.astype(jnp.float32) @ kernel + self.bias_rate * bias


class Conv(nn.Module):
    """A convolution with a bias and the activation, or with neither if `linear`, in its input's precision."""

    features: int
    kernel_size: int = 3
    convolution: Convolution = convolve_unstrided
    linear: bool = False
    rate: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = _create_kernel(self, (self.kernel_size, self.kernel_size, x.shape[-1], self.features), self.rate)
        h = self.convolution(x, kernel.astype(x.dtype))
        if self.linear:
            return h
        return apply_activation(h + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype))


class ModulatedConv(nn.Module):
    """A convolution whose kernel each example's style scales by input channel and, with `demodulate`, normalises.

    Scaling the activations instead of the kernel gives the same result from one convolution for the whole batch.
    """

    features: int
    kernel_size: int = 3
    convolution: Convolution = convolve_unstrided
    demodulate: bool = True
    rate: float = 1.0

    @nn.compact
    def __call__(self, x: Array, style: Array) -> Array:
        kernel = _create_kernel(self, (self.kernel_size, self.kernel_size, x.shape[-1], self.features), self.rate)
        scales = Dense(x.shape[-1], self.rate, initial_bias=1.0, name="affine")(style)  # (batch, inputs)
        h = self.convolution(x * scales[:, None, None].astype(x.dtype), kernel.astype(x.dtype))
        if self.demodulate:
            h *= jax.lax.rsqrt(scales**2 @ jnp.sum(kernel**2, axis=(0, 1)) + 1e-8)[:, None, None].astype(x.dtype)
        return h + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
