"""The paper's U-Net as the official PyTorch code runs it, for weights imported from there."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rcgan_jax.models.generator import Generator
from rcgan_jax.models.multicoil import VirtualCoilGenerator
from rcgan_jax.models.unet import UNet
from rcgan_jax.ops.arrays import compute_safe_sqrt, compute_unit_phase, convert_to_channels
from rcgan_jax.physics import Operator


class Standardised(Generator):
    """Passes (y − mean) / std to `network`, with statistics over all real and imaginary entries of an example."""

    network: Generator

    def encode(self, y: Array, op: Operator) -> tuple[Any, Array, Array]:
        entries = convert_to_channels(y)
        mean = entries.mean(axis=(1, 2, 3), keepdims=True) * (1 + 1j)
        std = compute_safe_sqrt(entries.var(axis=(1, 2, 3), ddof=1, keepdims=True))
        return self.network.encode((y - mean) / jnp.where(std > 0, std, 1), op), mean, std

    def decode(self, context: tuple[Any, Array, Array], keys: Array) -> Array:
        features, mean, std = context
        return self.network.decode(features, keys) * std + mean


class OfficialCoilGenerator(VirtualCoilGenerator):
    """Chooses its virtual coils as the official code does, but from the measurement."""

    def compute_basis(self, y: Array) -> Array:
        coil_count = y.shape[-1]
        if coil_count == self.virtual_coils:
            return jnp.broadcast_to(jnp.eye(coil_count, dtype=y.dtype), (len(y), coil_count, coil_count))
        # LAPACK's SVD gives the first physical coil a real weight in every virtual one.
        basis = super().compute_basis(y)
        return basis * compute_unit_phase(basis[:, :1]).conj()


def build_official_unet(virtual_coils: int, width: int) -> Generator:
    return OfficialCoilGenerator(Standardised(UNet(width, 2 * virtual_coils, has_folded_norm=True)), virtual_coils)
