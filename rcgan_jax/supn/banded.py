"""A matrix with a few diagonals, acting on images (..., H, W, C) read in row-major order."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rcgan_jax.ops.linalg import scan_unrolled_on_accelerators


class BandedMatrix(struct.PyTreeNode):
    """(Mv)[p] = Σₖ bands[k, p]·v[p + offsets[k]]. A band must be zero where p + offset lies outside."""

    bands: Array  # (diagonals, ..., H·W·C)
    offsets: tuple[int, ...] = struct.field(pytree_node=False)

    def apply_matrix(self, v: Array) -> Array:
        flat, bandwidth = v.reshape(*v.shape[:-3], -1), max(map(abs, self.offsets))
        padded = jnp.pad(flat, [(0, 0)] * (flat.ndim - 1) + [(bandwidth, bandwidth)])

        @jax.checkpoint  # otherwise the backward pass stores one shifted copy of v per diagonal
        def apply_band(band: Array, offset: Array) -> Array:
            return band * jax.lax.dynamic_slice_in_dim(padded, bandwidth + offset, flat.shape[-1], axis=-1)

        zeros, diagonals = jnp.zeros_like(flat * self.bands[0]), (self.bands, jnp.array(self.offsets))
        total, _ = scan_unrolled_on_accelerators(lambda acc, pair: (acc + apply_band(*pair), None), zeros, diagonals)
        return total.reshape(*total.shape[:-1], *v.shape[-3:])

    def transpose_matrix(self) -> "BandedMatrix":
        bands = jax.lax.map(lambda pair: jnp.roll(pair[0], pair[1], axis=-1), (self.bands, jnp.array(self.offsets)))
        return BandedMatrix(bands, tuple(-offset for offset in self.offsets))
