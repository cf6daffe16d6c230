"""The paper's U-Net generator."""

import flax.linen as nn
from jax import Array

from rcgan_jax.models.generator import Generator
from rcgan_jax.models.layers import Conv3, apply_instance_norm, apply_pointwise
from rcgan_jax.ops import arrays, backend, convolution, spatial
from rcgan_jax.ops.random import sample_normal
from rcgan_jax.physics import Operator

LEVEL_COUNT = 4
LATENT_CHANNELS = 2


def _apply_prelu(h: Array) -> Array:
    return nn.PReLU(negative_slope_init=0.25)(h)


class Upsample(nn.Module):
    """A 3×3 transposed convolution of stride 2, padding 1 and output padding 1."""

    use_bias: bool = False

    @nn.compact
    def __call__(self, h: Array) -> Array:
        channels = h.shape[-1]
        kernel = self.param("kernel", nn.initializers.lecun_uniform(), (3, 3, channels, channels)).astype(h.dtype)
        h = convolution.convolve_transposed(h, kernel)
        return h + self.param("bias", nn.initializers.zeros, (channels,)).astype(h.dtype) if self.use_bias else h


class Body(nn.Module):
    """Everything after the first convolution."""

    outputs: int
    has_folded_norm: bool

    @nn.compact
    def __call__(self, h: Array) -> Array:
        base_width, skips = h.shape[-1], []
        for level in range(LEVEL_COUNT):
            width = base_width << level
            skips.append(self._apply_residual_block(self._apply_conv_block(h, width) if level else _apply_prelu(h)))
            h = nn.Conv(width, (3, 3), strides=2, padding=1, dtype=h.dtype)(skips[-1])
        h = self._apply_conv_block(h, h.shape[-1])
        for level in reversed(range(LEVEL_COUNT)):
            width = base_width << max(level - 1, 0)
            upsampled = self._normalise_and_activate(Upsample(self.has_folded_norm)(h))
            # Two convolutions summed are one over (skip, upsampled), without storing the concatenation.
            from_skip = Conv3(width, use_bias=self.has_folded_norm, gain=0.5)(skips[level])
            merged = from_skip + Conv3(width, use_bias=False, gain=0.5)(upsampled)
            h = self._apply_residual_block(self._normalise_and_activate(merged))
        return apply_pointwise(apply_pointwise(h, base_width // 2), self.outputs)

    def _normalise_and_activate(self, h: Array) -> Array:
        return _apply_prelu(h if self.has_folded_norm else apply_instance_norm(h))

    def _apply_conv_block(self, h: Array, width: int) -> Array:
        # An instance normalisation would cancel a bias.
        return self._normalise_and_activate(Conv3(width, use_bias=self.has_folded_norm)(h))

    def _apply_residual_block(self, h: Array) -> Array:
        width = h.shape[-1]
        return apply_pointwise(h, width) + self._apply_conv_block(self._apply_conv_block(h, width), width)


class UNet(Generator):
    """For operators whose pseudo-inverse is an image (batch, H, W, channels)."""

    width: int
    channels: int  # real ones
    has_folded_norm: bool = False  # batch normalisation folded into the weights replaces instance normalisation

    def setup(self) -> None:
        # The first convolution is split, so that its measurement half runs once for all latents.
        fraction = self.channels / (self.channels + LATENT_CHANNELS)
        self.measurement_conv = Conv3(self.width, gain=fraction)
        self.code_conv = Conv3(self.width, use_bias=False, gain=1 - fraction)
        self.body = Body(self.channels, self.has_folded_norm)

    def encode(self, y: Array, op: Operator) -> tuple[Array, Array]:
        estimate = op.pseudo_inverse(y)
        padded = spatial.pad_to_multiple(arrays.convert_to_channels(estimate), 2**LEVEL_COUNT)
        return estimate, self.measurement_conv(padded.astype(backend.get_network_dtype()))

    def decode(self, context: tuple[Array, Array], keys: Array) -> Array:
        estimate, h = context
        latent = sample_normal(keys, (*h.shape[1:3], LATENT_CHANNELS)).astype(h.dtype)
        raw = self.body(h + self.code_conv(latent))
        return arrays.convert_from_channels(raw[:, : estimate.shape[1], : estimate.shape[2]], estimate)
