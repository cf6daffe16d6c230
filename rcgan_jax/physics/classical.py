"""Parallel-imaging reconstructions that need no training. A solver returns one image per set of coil maps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.ops.linalg import HIGHEST, solve_conjugate_gradient
from rcgan_jax.physics.coils import root_sum_of_squares
from rcgan_jax.physics.mri import MulticoilMRI, SoftSense
from rcgan_jax.physics.sensitivity import estimate_map_sets

Solver = Callable[[Array, SoftSense, float], Array]

ITERATION_COUNT = 100
STEP_SIZE = 0.95  # orthonormal maps give the normal operator a norm of at most 1
SECOND_SET_THRESHOLD = 0.9  # on its eigenvalue
MIN_BAND_SIZE = 7  # gives as many wavelet levels as BART has
DAUBECHIES_FILTER = (np.array([1, 3, 3, 1]) + np.sqrt(3) * np.array([1, 1, -1, -1])) / np.sqrt(32)


def solve_cg_sense(y: Array, sense: SoftSense, weight: float) -> Array:
    """Minimise ‖Ax − y‖² + weight·‖x‖² by conjugate gradients (Pruessmann et al., 2001)."""
    return solve_conjugate_gradient(
        lambda x: sense.apply_normal(x) + weight * x, sense.combine_coils(y), ITERATION_COUNT
    )


def _make_wavelet_matrix(size: int) -> np.ndarray:
    """One orthogonal level of the periodic Daubechies-2 transform, with the low-pass rows first."""
    filters = DAUBECHIES_FILTER, DAUBECHIES_FILTER[::-1] * [1, -1, 1, -1]
    bands = [sum(tap * np.eye(size, k=k) + tap * np.eye(size, k=k - size) for k, tap in enumerate(f)) for f in filters]
    return np.vstack([np.asarray(band, np.float32)[::2] for band in bands])


def _transform_planes(x: Array, left: np.ndarray, right: np.ndarray) -> Array:
    return jnp.einsum("ih,...hw,jw->...ij", left, x, right, precision=HIGHEST)


def _shrink_coefficients(x: Array, threshold: float) -> Array:
    return x * jnp.maximum(1 - threshold * jax.lax.rsqrt(jnp.sum(x**2, axis=0) + 1e-30), 0)


def _shrink_levels(x: Array, threshold: float, level_count: int) -> Array:
    """Soft-threshold the wavelet coefficients of `x` (2, ..., H, W), which holds real and imaginary parts."""
    if not level_count:
        return _shrink_coefficients(x, threshold)
    height, width = x.shape[-2:]
    left, right = _make_wavelet_matrix(height), _make_wavelet_matrix(width)
    bands, low_pass = _transform_planes(x, left, right), np.s_[..., : height // 2, : width // 2]
    coarse = _shrink_levels(bands[low_pass], threshold, level_count - 1)
    return _transform_planes(_shrink_coefficients(bands, threshold).at[low_pass].set(coarse), left.T, right.T)


def _shrink_wavelets(x: Array, threshold: float, key: Array) -> Array:
    """The proximal map of the wavelet L1 norm of `x` (batch, sets, H, W), at a random shift (cycle spinning)."""
    height, width = x.shape[2:]
    level_count = (min(height, width) // (2 * MIN_BAND_SIZE)).bit_length()
    stride = 2**level_count
    parts = jnp.pad(jnp.stack([x.real, x.imag]), [(0, 0)] * 3 + [(0, -height % stride), (0, -width % stride)])
    shift = jax.random.randint(key, (2,), 0, stride)
    parts = jnp.roll(_shrink_levels(jnp.roll(parts, shift, (3, 4)), threshold, level_count), -shift, (3, 4))
    return jax.lax.complex(*parts[..., :height, :width])


def solve_l1_wavelet(y: Array, sense: SoftSense, weight: float) -> Array:
    """Minimise ½‖Ax − y‖² + weight·‖Ψx‖₁ by FISTA (Beck and Teboulle, 2009), as in Uecker et al. (2014)."""
    adjoint_image = sense.combine_coils(y)

    def run_iteration(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        previous, point, momentum = state
        descended = point + STEP_SIZE * (adjoint_image - sense.apply_normal(point))
        x = _shrink_wavelets(descended, STEP_SIZE * weight, jax.random.key(index))
        next_momentum = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
        return x, x + (momentum - 1) / next_momentum * (x - previous), next_momentum

    zeros = jnp.zeros_like(adjoint_image)
    return jax.lax.fori_loop(0, ITERATION_COUNT, run_iteration, (zeros, zeros, jnp.ones(())))[0]


@jax.jit
def calibrate_sense(y: Array, op: MulticoilMRI) -> SoftSense:
    """Return the operator with two sets of ESPIRiT maps for the zero-filled coil images `y` (batch, H, W, coils)."""
    maps, eigenvalue = estimate_map_sets(y, op)
    return SoftSense(maps.at[:, 1].multiply(eigenvalue[:, None] > SECOND_SET_THRESHOLD), op.get_grid_mask(y))


@jax.jit(static_argnames="solve")
def reconstruct_coil_images(solve: Solver, y: Array, sense: SoftSense, weight: float) -> Array:
    """Return coil images in the shape and units of `y`, with its measured points. `weight` is relative to its peak."""
    peak = root_sum_of_squares(y).max(axis=(1, 2)).reshape(-1, 1, 1, 1) + 1e-30
    x = sense.expand_coils(solve(jnp.moveaxis(y / peak, -1, 1), sense, weight))
    return MulticoilMRI(sense.mask).project(jnp.moveaxis(x, 1, -1) * peak, y)
