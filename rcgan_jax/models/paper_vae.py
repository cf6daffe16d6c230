"""The VAE of the SUPN paper, with additive skips and ordinary blocks in both decoders."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.models.vae import Vae, clip_log_diagonal
from rcgan_jax.ops.backend import get_network_dtype
from rcgan_jax.ops.spatial import crop_or_pad_fft_centre
from rcgan_jax.supn.distribution import SparseGaussian
from rcgan_jax.supn.factor import SparseFactor, count_factor_maps

GAIN_INITIALISER = nn.initializers.constant(1e-5)
FACTOR_SCALE = 1e-3 / (0.15 + 0.01)  # the authors divide by a fixed map, whose mean is 0.15
LOG_DIAGONAL_LIMIT = 5.0


def _apply_conv_block(h: Array, width: int, groups: int, kernel: int = 3, resampling: str = "") -> Array:
    """Convolution, SiLU and group norm. `resampling` is "halve", "double" or empty."""
    size, strides = (kernel, kernel), (2, 2) if resampling else (1, 1)
    if resampling == "double":
        h = nn.ConvTranspose(width, size, strides, dtype=h.dtype)(h)
    else:
        h = nn.Conv(width, size, strides, padding=kernel // 2, dtype=h.dtype)(h)
    return nn.GroupNorm(math.gcd(groups, width), dtype=h.dtype)(nn.silu(h))


def _count_groups(h: Array) -> int:
    return -(-h.shape[-1] // 8)


class Attention(nn.Module):
    @nn.compact
    def __call__(self, h: Array) -> Array:
        width = h.shape[-1]
        points = h.reshape(len(h), -1, width)
        sizes = _count_groups(h), _count_groups(h), width
        query, key, value = (nn.Dense(size, dtype=h.dtype)(points) for size in sizes)
        attended = nn.softmax(query @ key.mT) @ value
        return h + self.param("gain", GAIN_INITIALISER, ()).astype(h.dtype) * attended.reshape(h.shape)


class Encoder(nn.Module):
    widths: tuple[int, ...]
    latents: int

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        h = x.astype(get_network_dtype())
        for block, width in enumerate(self.widths):
            groups = _count_groups(h)
            first = _apply_conv_block(h, width, groups)
            skip = jnp.pad(h[..., :width], [(0, 0)] * 3 + [(0, max(width - h.shape[-1], 0))])
            h = first + _apply_conv_block(first, width, groups) + skip
            h = _apply_conv_block(h, width, groups, 3 if block else 9, "halve")
            h = Attention()(h) if block % 2 else h
        features = h.reshape(len(h), -1).astype(jnp.float32)
        return nn.Dense(self.latents)(features), nn.Dense(self.latents)(features)


class Decoder(nn.Module):
    widths: tuple[int, ...]
    side: int  # of the coarsest grid
    outputs: int
    initial_gain: float

    @nn.compact
    def __call__(self, z: Array) -> Array:
        h = nn.Dense(self.side**2 * self.widths[-1], dtype=get_network_dtype())(z)
        h = h.reshape(len(z), self.side, self.side, -1)
        for block, width in enumerate(reversed(self.widths[:-1])):
            groups = _count_groups(h)
            doubled = _apply_conv_block(h, width, groups, resampling="double")
            h = doubled + _apply_conv_block(_apply_conv_block(doubled, width, groups), width, groups)
            h = nn.GroupNorm(math.gcd(groups, width), dtype=h.dtype)(h)
            h = h if block % 2 else Attention()(h)
        h = _apply_conv_block(h, max(h.shape[-1] // 2, 1), _count_groups(h), 9, "double")
        h = _apply_conv_block(_apply_conv_block(h, self.outputs, 1), self.outputs, 1)
        initialiser = nn.initializers.variance_scaling(1e-6, "fan_in", "uniform")
        h = nn.Conv(self.outputs, (3, 3), dtype=h.dtype, kernel_init=initialiser)(h)
        # The authors start the gain at 1e-5 too. Each factor's gradient is proportional to the other, and Adam moves
        # each by at most the learning rate in a step, so their product then stays near zero for thousands of steps.
        return self.param("gain", nn.initializers.constant(self.initial_gain), ()) * h.astype(jnp.float32)


class PaperVae(Vae):
    """Models the central `size` × `size` pixels. Outside them, p(x | z) stays at its initial Gaussian."""

    size: int

    @nn.compact
    def encode(self, x: Array) -> tuple[Array, Array]:
        return Encoder(self.widths, self.latents, name="encoder")(crop_or_pad_fft_centre(x, (self.size, self.size), 1))

    @nn.compact
    def decode(self, z: Array, shape: tuple[int, ...], structured: Array | bool = True) -> SparseGaussian:
        height, width, channels = shape
        side, remainder = divmod(self.size, stride := 2 ** len(self.widths))
        if remainder:
            raise InputError(f"generator.size must be divisible by 2**len(widths) = {stride}, got {self.size}")
        mean = Decoder(self.widths, side, channels, 1.0, name="mean")(z)
        maps = Decoder(self.widths, side, count_factor_maps(self.radius, channels), 1 / FACTOR_SCALE, name="factor")(z)
        scale = self.param("scale", nn.initializers.ones, (self.size, self.size, 1))
        maps = crop_or_pad_fft_centre(structured * FACTOR_SCALE * scale * maps, (height, width), 1)
        raw = SparseFactor.from_maps(maps, channels)
        factor = raw.replace(log_diagonal=clip_log_diagonal(raw.log_diagonal, LOG_DIAGONAL_LIMIT))
        return SparseGaussian(crop_or_pad_fft_centre(mean, (height, width), 1), factor)
