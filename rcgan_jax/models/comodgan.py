"""CoModGAN (Zhao et al., ICLR 2021): a StyleGAN2 decoder co-modulated by the latent and an encoding of y."""

import math
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.models.comodgan_layers import BASE_SIDE, Conv, Dense, ModulatedConv, apply_activation
from rcgan_jax.models.generator import Generator
from rcgan_jax.ops import arrays, backend, spatial
from rcgan_jax.ops.random import fold_in_keys, sample_bernoulli_mask, sample_normal
from rcgan_jax.ops.resampling import convolve_down, convolve_unstrided, convolve_up, upsample_image
from rcgan_jax.physics import Operator

MAPPING_LR_MULTIPLIER = 0.01
MINIBATCH_GROUP_SIZE = 4
LATENT_STREAM, DROPOUT_STREAM, NOISE_STREAM = range(3)


class Context(NamedTuple):
    template: Array  # of x's shape and type
    global_code: Array  # (batch, 2 × the width at 4×4)
    skips: list[Array]  # at 8×8, 16×16, …


def _pad_to_square(x: Array) -> Array:
    """Centre each image in a square whose side is a power of two."""
    side = max(1 << (max(x.shape[1:3]) - 1).bit_length(), 2 * BASE_SIDE)
    return spatial.crop_or_pad_centre(x, (side, side), 1)


def _get_layer_width(side: int, widths: tuple[int, ...]) -> int:
    """`widths` are those at 4×4, 8×8, 16×16, …; the last applies to all larger sides."""
    return widths[min((side // BASE_SIDE).bit_length() - 1, len(widths) - 1)]


class Mapping(nn.Module):
    layers: int
    rate: float

    @nn.compact
    def __call__(self, z: Array) -> Array:
        w = z * jax.lax.rsqrt(jnp.mean(z**2, axis=-1, keepdims=True) + 1e-8)
        for layer in range(self.layers):
            dense = Dense(z.shape[-1], self.rate * MAPPING_LR_MULTIPLIER, MAPPING_LR_MULTIPLIER, name=f"dense_{layer}")
            w = apply_activation(dense(w))
        return w


class Encoder(nn.Module):
    widths: tuple[int, ...]
    rate: float

    @nn.compact
    def __call__(self, image: Array) -> tuple[Array, list[Array]]:
        conv, side, skips = partial(Conv, rate=self.rate), image.shape[1], []
        if not (self.is_initializing() or self.has_variable("params", f"input_{side}")):
            raise InputError(f"CoModGAN works only at the size of its training; this input is padded to {side}×{side}")
        h = conv(_get_layer_width(side, self.widths), 1, name=f"input_{side}")(image)
        while side > BASE_SIDE:
            skips.append(conv(h.shape[-1], name=f"conv_{side}")(h))
            h = conv(_get_layer_width(side // 2, self.widths), 3, convolve_down, name=f"down_{side}")(skips[-1])
            side //= 2
        h = conv(h.shape[-1], name=f"conv_{side}")(h)
        return apply_activation(Dense(2 * h.shape[-1], self.rate, name="summary")(h.reshape(len(h), -1))), skips[::-1]


class Decoder(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, w: Array, context: Context, keys: Array) -> Array:
        style = jnp.concatenate([w, context.global_code], axis=-1)
        dtype, channels = context.skips[0].dtype, arrays.convert_to_channels(context.template).shape[-1]

        def apply_style_block(h: Array, width: int, up: bool) -> Array:
            side = h.shape[1] << up
            name = f"{'up' if up else 'conv'}_{side}"
            h = ModulatedConv(width, 3, convolve_up if up else convolve_unstrided, rate=self.rate, name=name)(h, style)
            noise = sample_normal(fold_in_keys(keys, side + up), (side, side, 1))
            return apply_activation(h + (self.param(f"noise_{name}", nn.initializers.zeros, ()) * noise).astype(dtype))

        def project_to_image(h: Array) -> Array:
            layer = ModulatedConv(channels, 1, demodulate=False, rate=self.rate, name=f"image_{h.shape[1]}")
            return layer(h, style).astype(jnp.float32)

        width = context.global_code.shape[-1] // 2
        h = apply_activation(Dense(BASE_SIDE**2 * width, self.rate, name="start")(context.global_code))
        h = apply_style_block(h.reshape(len(h), BASE_SIDE, BASE_SIDE, width).astype(dtype), width, up=False)
        image = project_to_image(h)
        for skip in context.skips:
            h = apply_style_block(h, skip.shape[-1], up=True) + skip
            h = apply_style_block(h, skip.shape[-1], up=False)
            image = upsample_image(image) + project_to_image(h)
        return image


class CoModGAN(Generator):
    """For images (batch, H, W, channels) between 0 and 1, of the size that it was initialised with."""

    widths: tuple[int, ...]  # at 4×4, 8×8, 16×16, …
    code_size: int
    mapping_layers: int
    sees_mask: bool  # needed where the mask varies
    dropout: float  # of the global code, in training
    rate: float  # the kernels' learning rate multiplier, relative to StyleGAN2
    bounded: bool = False  # clip to [0, 1], so that out-of-range values cannot earn the SD reward
    training: bool = False

    def setup(self) -> None:
        self.mapping = Mapping(self.mapping_layers, self.rate)
        self.encoder = Encoder(self.widths, self.rate)
        self.decoder = Decoder(self.rate)

    @nn.nowrap
    def clone_for_training(self) -> "CoModGAN":
        return self.clone(training=True)

    def encode(self, y: Array, op: Operator) -> Context:
        template = jnp.ones_like(op.domain(y))
        # The network's range is [−1, 1], with 0 at unobserved pixels.
        visibility = op.compute_visibility(y)
        image = arrays.convert_to_channels(2 * op.compute_condition(y) - visibility)
        if self.sees_mask:
            image = jnp.concatenate([visibility[..., :1] - 0.5, image], axis=-1)
        return Context(template, *self.encoder(_pad_to_square(image).astype(backend.get_network_dtype())))

    def decode(self, context: Context, keys: Array) -> Array:
        if self.training and self.dropout:
            shape = context.global_code.shape[1:]
            keep_mask = sample_bernoulli_mask(fold_in_keys(keys, DROPOUT_STREAM), shape, 1 - self.dropout)
            context = context._replace(global_code=context.global_code * keep_mask / (1 - self.dropout))
        w = self.mapping(sample_normal(fold_in_keys(keys, LATENT_STREAM), (self.code_size,)))
        image = self.decoder(w, context, fold_in_keys(keys, NOISE_STREAM))
        image = spatial.crop_or_pad_centre(image, context.template.shape[1:3], 1)
        return (arrays.convert_from_channels(image.clip(-1, 1) if self.bounded else image, context.template) + 1) / 2


def _compute_minibatch_std(h: Array) -> Array:
    """One channel: the standard deviation within groups of examples, averaged over channels and positions."""
    group_size = math.gcd(len(h), MINIBATCH_GROUP_SIZE)
    variance = h.astype(jnp.float32).reshape(group_size, len(h) // group_size, -1).var(axis=0)
    std = jnp.tile(jnp.sqrt(variance + 1e-8).mean(axis=-1), group_size)
    return jnp.broadcast_to(std[:, None, None, None], (*h.shape[:3], 1)).astype(h.dtype)


class CoModGANCritic(nn.Module):
    """StyleGAN2's residual critic, for inputs between 0 and 1 of the size that it was initialised with."""

    widths: tuple[int, ...]  # at 4×4, 8×8, 16×16, …
    use_minibatch_std: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = _pad_to_square(2 * x - 1).astype(backend.get_network_dtype())
        h = Conv(_get_layer_width(x.shape[1], self.widths), name="input")(x)
        while (side := h.shape[1]) > BASE_SIDE:
            down = partial(Conv, _get_layer_width(side // 2, self.widths), convolution=convolve_down)
            main = down(name=f"down_{side}")(Conv(h.shape[-1], name=f"conv_{side}")(h))
            h = (main + down(kernel_size=1, linear=True, name=f"skip_{side}")(h)) / math.sqrt(2)
        width = h.shape[-1]
        if self.use_minibatch_std:
            h = jnp.concatenate([h, _compute_minibatch_std(h)], axis=-1)
        h = Conv(width, name=f"conv_{BASE_SIDE}")(h)
        h = apply_activation(Dense(width, name="summary")(h.reshape(len(h), -1)))
        return Dense(1, name="score")(h)[:, 0] / 2  # halved to cancel the input scaling in the gradient


build_minibatch_critic = partial(CoModGANCritic, use_minibatch_std=True)
