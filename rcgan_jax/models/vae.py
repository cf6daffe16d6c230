"""The default prior: a convolutional VAE whose decoder gives a Gaussian with a sparse precision factor."""

import math
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.models.layers import Conv3, apply_pointwise, apply_residual_block
from rcgan_jax.ops.backend import get_network_dtype
from rcgan_jax.ops.spatial import apply_depth_to_space, apply_space_to_depth, pad_to_multiple
from rcgan_jax.supn.distribution import SparseGaussian
from rcgan_jax.supn.factor import SparseFactor, count_factor_maps

INITIAL_VARIANCE = 0.1
LOG_DIAGONAL_LIMIT = 7.0  # a standard deviation of 0.001, below any receiver's noise
# Output gains of the log-diagonal and the off-diagonal weights, relative to that of the mean.
DIAGONAL_GAIN, WEIGHT_GAIN = 4.0, 0.3
_apply_silu_block = partial(apply_residual_block, activate=nn.silu)


def clip_log_diagonal(raw: Array, limit: float) -> Array:
    """ℓ, softly clipped to ±`limit`, from a network's output that starts at zero."""
    raw = raw - math.log(INITIAL_VARIANCE) / 2
    return nn.softplus(raw + limit) - nn.softplus(raw - limit) - limit


class Vae(nn.Module):
    """A prior over real images (batch, H, W, C): z ~ N(0, I), and x given z is a `SparseGaussian`."""

    widths: tuple[int, ...]  # one for each halving of the resolution
    latents: int
    radius: int  # of U's stencil

    def __post_init__(self) -> None:
        if min(self.latents, *self.widths or (0,)) < 1 or self.radius < 0:
            raise InputError("generator.vae needs positive widths and latents, and a radius of at least 0")
        super().__post_init__()

    def encode(self, x: Array) -> tuple[Array, Array]:
        """The mean and log-variance of q(z | x), each (batch, latents)."""
        raise NotImplementedError

    def decode(self, z: Array, shape: tuple[int, ...], structured: Array | bool = True) -> SparseGaussian:
        """p(x | z) for images of `shape` (H, W, C). Unless `structured`, U is its initial diagonal."""
        raise NotImplementedError


class Encoder(nn.Module):
    widths: tuple[int, ...]
    latents: int

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        padded = pad_to_multiple(x.astype(get_network_dtype()), 2 ** len(self.widths))
        h = Conv3(self.widths[0], gain=2.0)(apply_space_to_depth(padded))
        for width in self.widths[1:]:
            h = apply_pointwise(apply_space_to_depth(_apply_silu_block(h)), width)
        moments = apply_pointwise(nn.silu(_apply_silu_block(h)), 2 * self.latents, gain=0.3).astype(jnp.float32)
        mean, log_variance = (part.reshape(len(x), -1) for part in jnp.split(moments, 2, axis=-1))
        return mean, log_variance - 2  # a small initial variance, so that the decoder learns to use z


class Decoder(nn.Module):
    widths: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, z: Array) -> Array:
        h = _apply_silu_block(Conv3(self.widths[-1])(z.astype(get_network_dtype())))
        for width in reversed(self.widths[:-1]):
            h = _apply_silu_block(apply_depth_to_space(apply_pointwise(h, 4 * width)))
        return apply_depth_to_space(apply_pointwise(nn.silu(h).astype(jnp.float32), 4 * self.outputs, gain=1e-3))


class ConvolutionalVae(Vae):
    """It has `latents` at each point of a coarse grid, so it fits any image size and learns from few images."""

    @nn.compact
    def encode(self, x: Array) -> tuple[Array, Array]:
        return Encoder(self.widths, self.latents, name="encoder")(x)

    @nn.compact
    def decode(self, z: Array, shape: tuple[int, ...], structured: Array | bool = True) -> SparseGaussian:
        height, width, channels = shape
        stride = 2 ** len(self.widths)
        grid = z.reshape(len(z), -(-height // stride), -(-width // stride), self.latents)
        decoder = Decoder(self.widths, channels + count_factor_maps(self.radius, channels), name="decoder")
        mean, maps = jnp.split(decoder(grid)[:, :height, :width], [channels], axis=-1)
        raw = SparseFactor.from_maps(maps * structured, channels)
        log_diagonal = clip_log_diagonal(DIAGONAL_GAIN * raw.log_diagonal, LOG_DIAGONAL_LIMIT)
        # Relative to the diagonal, the weights are regression coefficients, of order one whatever the variance.
        weights = WEIGHT_GAIN * raw.weights * jnp.exp(log_diagonal)[:, None]
        return SparseGaussian(mean, SparseFactor(log_diagonal, weights))
