"""Alternative kernels for AᴴA of `SoftSense` under a column mask. The package uses the FFT form."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.physics.mri import SoftSense

Kernel = Callable[[Array], Array]  # on images (samples, sets, H, W), which share one operator


def _build_circulant(op: SoftSense) -> Array:
    """FᴴMF (W, W), to multiply rows from the right."""
    return op.restrict(jnp.eye(op.mask.shape[-1], dtype=jnp.complex64)[None, None])[0, 0]


def make_fft_kernel(op: SoftSense) -> Kernel:
    return jax.tree_util.Partial(SoftSense.apply_normal, op)


def make_circulant_kernel(op: SoftSense) -> Kernel:
    """One matrix product replaces two FFTs and the mask."""
    return jax.tree_util.Partial(lambda op, p, x: op.combine_coils(op.expand_coils(x) @ p), op, _build_circulant(op))


def make_thin_kernel(op: SoftSense) -> Kernel:
    """Products with the measured columns of the DFT matrix. Their count is a shape, so each count compiles anew."""
    dft = np.fft.fft(np.eye(op.mask.shape[-1]), norm="ortho")[:, np.fft.ifftshift(op.mask.ravel()) > 0]
    return jax.tree_util.Partial(
        lambda op, f, x: op.combine_coils(op.expand_coils(x) @ f @ f.conj().T), op, jnp.asarray(dft, jnp.complex64)
    )


def make_row_matrix_kernel(op: SoftSense) -> Kernel:
    """One matrix for each image row, with no coil axis: the circulant times the maps' Gram matrix."""
    maps = op.sensitivity_maps[0]
    gram = jnp.einsum("schw,tchv->hswtv", maps, maps.conj(), precision="highest")
    return jax.tree_util.Partial(
        lambda matrices, x: jnp.einsum("nshw,hswtv->nthv", x, matrices), gram * _build_circulant(op)[:, None]
    )


KERNELS = {
    "FFT (used)": make_fft_kernel,
    "circulant matrix": make_circulant_kernel,
    "measured DFT columns": make_thin_kernel,
    "one matrix per row": make_row_matrix_kernel,
}
