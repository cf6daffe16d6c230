"""E2E-VarNet (Sriram et al., MICCAI 2020), with the layers of fastMRI's version, written in the image domain."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rcgan_jax.models.generator import Estimator
from rcgan_jax.models.layers import Conv3, apply_instance_norm, apply_pointwise
from rcgan_jax.models.multicoil import get_mri_mask, normalise_measurement
from rcgan_jax.ops import backend, spatial
from rcgan_jax.ops.arrays import compute_safe_sqrt, convert_from_channels, convert_to_channels
from rcgan_jax.physics import MulticoilMRI, Operator, coils

PADDING_MULTIPLE = 16  # images are padded to a multiple of it, or of the U-Net's own if that is larger


def _normalise_and_activate(h: Array) -> Array:
    return nn.leaky_relu(apply_instance_norm(h), 0.2)


def _apply_conv_block(h: Array, width: int) -> Array:
    for _ in range(2):
        h = _normalise_and_activate(Conv3(width, use_bias=False)(h))
    return h


class NormalisedUNet(nn.Module):
    """On complex images (batch, H, W, 1), whose two parts it standardises and afterwards restores."""

    width: int
    pools: int
    gain: float  # of the last layer's initial weights

    @nn.compact
    def __call__(self, image: Array) -> Array:
        parts, size = convert_to_channels(image), image.shape[1:3]
        mean, std = parts.mean((1, 2), keepdims=True), compute_safe_sqrt(parts.var((1, 2), ddof=1, keepdims=True))
        padded_size = [length + -length % max(PADDING_MULTIPLE, 2**self.pools) for length in size]
        h = spatial.crop_or_pad_centre((parts - mean) / jnp.where(std > 0, std, 1), padded_size, 1)
        h = h.astype(backend.get_network_dtype())
        skips = []
        for level in range(self.pools):
            skips.append(_apply_conv_block(h, self.width << level))
            h = spatial.apply_average_pool(skips[-1])
        h = _apply_conv_block(h, self.width << self.pools)
        for skip in reversed(skips):
            # A 2×2 transposed convolution of stride 2 is a matrix product on each pixel.
            blocks = nn.Dense(4 * skip.shape[-1], use_bias=False, dtype=h.dtype)(h)
            upsampled = _normalise_and_activate(spatial.apply_depth_to_space(blocks))
            h = _apply_conv_block(jnp.concatenate([upsampled, skip], axis=-1), skip.shape[-1])
        parts = spatial.crop_or_pad_centre(apply_pointwise(h, 2, self.gain), size, 1)
        return convert_from_channels(parts * std + mean, image)


class VarNet(Estimator):
    cascades: int
    width: int
    pools: int
    maps_width: int
    maps_pools: int
    virtual_coils: int | None = None  # scans with more are compressed, for speed

    def _estimate_sensitivity_maps(self, y: Array, op: MulticoilMRI) -> Array:
        """Estimate each coil's map independently from the ACS region. An empty coil's map is zero."""
        blurred = jnp.moveaxis(MulticoilMRI(op.get_acs_mask(y)).apply(y), -1, 1)
        network = NormalisedUNet(self.maps_width, self.maps_pools, 1.0, name="maps")
        maps = jnp.moveaxis(network(blurred.reshape(-1, *y.shape[1:3], 1)).reshape(blurred.shape), 1, -1)
        length = coils.root_sum_of_squares(maps)[..., None]
        return maps / jnp.where(length > 0, length, 1)

    @nn.compact
    def __call__(self, y: Array, op: Operator) -> Array:
        op, (y, scale) = MulticoilMRI(get_mri_mask(y, op)), normalise_measurement(y)
        max_coils = self.virtual_coils
        basis = coils.compute_compression_basis(y, max_coils) if max_coils and y.shape[-1] > max_coils else None
        x = y = y if basis is None else coils.compress_coils(y, basis)
        maps = self._estimate_sensitivity_maps(y, op)
        for index, weight in enumerate(self.param("consistency", nn.initializers.ones, (self.cascades,))):
            network = NormalisedUNet(self.width, self.pools, 1e-2, name=f"cascade_{index}")
            x = x - weight * (op.apply(x) - y) - maps * network(coils.sense_combine(x, maps)[..., None])
        return scale * (x if basis is None else coils.expand_coils(x, basis))
