"""The sparse Gaussian nearest to any other, in closed form from its samples."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops import linalg
from rcgan_jax.ops.linalg import HIGHEST
from rcgan_jax.supn.factor import SparseFactor, stencil

RIDGE = 1e-6  # relative to each variance; guards against rounding error


@partial(jax.jit, static_argnames="radius")
def nearest_factor(deviations: Array, radius: int) -> SparseFactor:
    """Return the maximum-likelihood U for zero-mean samples (S, H, W, C), which minimises KL(their Gaussian ‖ U's).

    With G the second moments of an entry and its neighbours, that entry's row of U is G⁻¹e₁ / √(G⁻¹)₁₁.
    """
    if deviations.ndim != 4 or radius < 0:
        raise InputError(f"expected samples (S, H, W, C) and a radius of 0 or more, got {deviations.shape}, {radius}")
    sample_count, height, width, channels = deviations.shape
    taps = np.array([(0, 0, 0), *stencil(radius, channels)])
    if sample_count <= len(taps):
        raise InputError(f"a factor of radius {radius} needs more than {len(taps)} samples, got {sample_count}")
    padded = jnp.pad(jnp.moveaxis(deviations, 0, -1), ((0, radius), (radius, radius), (0, channels - 1), (0, 0)))
    j, c = (index.reshape(-1, 1) for index in np.indices((width, channels)))

    def fit_row(i: Array) -> Array:
        neighbours = padded[i + taps[:, 0], radius + j + taps[:, 1], c + taps[:, 2]]  # (W·C, taps, S)
        moments = jnp.einsum("pks,pls->pkl", neighbours, neighbours, precision=HIGHEST) / sample_count
        variances = jnp.diagonal(moments, axis1=1, axis2=2)
        # Normalise to correlations. A neighbour outside the image is zero and is treated as independent.
        inverse_std = jax.lax.rsqrt(jnp.where(variances > 0, variances, 1))
        correlations = jnp.where(
            jnp.eye(len(taps)), 1 + RIDGE, inverse_std[:, :, None] * moments * inverse_std[:, None]
        )
        column = linalg.invert_positive_definite(correlations)[:, 0]
        return (inverse_std * column * jax.lax.rsqrt(column[:, :1])).reshape(width, channels, -1)

    rows = jnp.moveaxis(jax.lax.map(fit_row, jnp.arange(height)), -1, 0)
    return SparseFactor(jnp.log(rows[0]), rows[1:])
