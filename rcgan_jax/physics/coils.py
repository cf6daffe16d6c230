"""Coil compression, combination and noise, all from measured data. Coils are the last axis."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops import arrays, linalg
from rcgan_jax.physics.mri import to_kspace

LOW_COIL_COUNT = 4
FLAT_FRACTION = 0.25  # of the pixels, assumed to have no high-frequency signal


def root_sum_of_squares(x: Array) -> Array:
    """Combine coil images (..., coils) into the real image √Σ|x|², of shape (...)."""
    return arrays.compute_safe_sqrt(jnp.sum(arrays.square_magnitude(x), axis=-1))


def sense_combine(x: Array, maps: Array) -> Array:
    """Combine coil images `x` with sensitivity `maps` S, both (..., coils), into Σ conj(S)·x, of shape (...)."""
    return jnp.sum(maps.conj() * x, axis=-1)


def _compute_coil_covariance(x: Array) -> Array:
    return jnp.einsum("bhwc,bhwd->bcd", x, x.conj(), precision=linalg.HIGHEST)


def find_active_coils(y: Array) -> Array:
    """Return which coils (batch, coils) are non-zero. Batches are padded with zero coils, which must stay zero."""
    return jnp.any(y != 0, axis=(1, 2))


def compute_compression_basis(y: Array, virtual_coils: int) -> Array:
    """The principal coil directions (batch, coils, virtual_coils) of `y`, strongest first; zero where none is left."""
    y = jax.lax.stop_gradient(y)
    basis = linalg.compute_eigh(_compute_coil_covariance(y))[1][..., ::-1][..., :virtual_coils]
    # An eigenvector's phase is arbitrary. Fixing it on the data, by making each virtual coil correlate positively
    # with the overall energy, gives the same virtual coils whatever basis the physical ones came in.
    energy = jnp.sum(arrays.square_magnitude(y), axis=-1)
    correlation = jnp.einsum("bhwc,bhw,bcv->bv", y, energy, basis.conj(), precision=linalg.HIGHEST)
    basis = basis * arrays.compute_unit_phase(correlation)[:, None] * find_active_coils(y)[..., None]
    return jnp.pad(basis, ((0, 0), (0, 0), (0, virtual_coils - basis.shape[-1])))


def compress_coils(x: Array, basis: Array) -> Array:
    return jnp.einsum("bhwc,bcv->bhwv", x, basis.conj(), precision=linalg.HIGHEST)


def limit_coil_count(y: Array, virtual_coils: int) -> tuple[Array, Array | None]:
    """Return `y` on at most `virtual_coils` coils, and the compression basis, which is None if it already fits."""
    if y.shape[-1] <= virtual_coils:
        return y, None
    basis = compute_compression_basis(y, virtual_coils)
    return compress_coils(y, basis), basis


def expand_coils(x: Array, basis: Array) -> Array:
    return jnp.einsum("bhwv,bcv->bhwc", x, basis, precision=linalg.HIGHEST)


def _find_outer_rows(measured: Array) -> Array:
    """The rows (batch, H) of the outer half of k-space, or of what was `measured` (batch, H, W) if that is smaller."""
    height = measured.shape[1]
    rows, quarter, is_measured = jnp.arange(height), max(height // 4, 1), measured.any(axis=2)
    outer, distance = (rows < quarter) | (rows >= height - quarter), jnp.abs(rows - height // 2)
    inner = 2 * distance >= jnp.max(distance * is_measured, axis=1, keepdims=True)
    return jnp.where(jnp.any(outer & is_measured, axis=1, keepdims=True), outer, inner & is_measured)


def _estimate_flat_variance(kspace: Array, measured: Array) -> Array:
    """Estimate the variance (batch,) of the high-pass filtered `kspace` (batch, H, W) in flat image regions."""
    along_h, along_w = (jnp.sin(jnp.pi * (jnp.arange(size) - size // 2) / size) for size in kspace.shape[1:])
    high_pass = measured * along_h[:, None] ** 4 * along_w**2
    detail_power = arrays.square_magnitude(jnp.fft.ifft2(high_pass * kspace, norm="ortho"))
    gain = jnp.mean(high_pass**2, axis=(1, 2))
    # The power of complex noise is exponentially distributed.
    variance = jnp.quantile(detail_power, FLAT_FRACTION, axis=(1, 2)) / -math.log(1 - FLAT_FRACTION) / gain
    return jnp.where(gain > 0, variance, jnp.inf)


def estimate_noise_std(y: Array) -> Array:
    """Estimate the receiver noise std (batch, 1, 1, coils) of zero-filled images `y`; zero for an empty coil.

    It is the minimum of three upper bounds: (1) the smallest eigenvalue of the coil covariance at high readout
    frequencies; (2) the 20th percentile of the row energy, since a column mask does not mix background rows with
    others, and a readout filter attenuates the lowest; (3) if there are too few coils to cancel the signal, the
    variance in the flat regions of the weakest virtual coil.
    """
    y = jax.lax.stop_gradient(y)
    kspace = to_kspace(y)
    energy = jnp.sum(arrays.square_magnitude(kspace), axis=-1)
    # Unmeasured and padded points contain only rounding error.
    measured = energy > 1e-10 * energy.mean((1, 2), keepdims=True)
    rows = _find_outer_rows(measured)
    outer = kspace * rows[..., None, None]
    point_count = jnp.maximum(jnp.sum(measured & rows[..., None], axis=(1, 2)), 1)
    is_active = find_active_coils(y)
    coil_count = is_active.sum(axis=-1)
    eigenvalues, eigenvectors = linalg.compute_eigh(_compute_coil_covariance(outer))
    min_eigenvalue = jnp.take_along_axis(eigenvalues, -coil_count[:, None], axis=-1)[:, 0] / point_count
    # The smallest sample eigenvalue is biased down to the Marchenko-Pastur edge.
    edge = jnp.maximum(1 - jnp.sqrt((coil_count - 1).clip(0) / point_count), 0.5)
    measured_per_row = point_count / (2 * max(y.shape[1] // 4, 1))
    row_energy = jnp.sum(arrays.square_magnitude(y), axis=(2, 3))
    background_variance = jnp.quantile(row_energy, 0.2, axis=1) / (measured_per_row * coil_count.clip(1))
    variance, has_few_coils = jnp.minimum(min_eigenvalue / edge**2, background_variance), coil_count <= LOW_COIL_COUNT

    def apply_flat_bound() -> Array:
        weakest_vector = jnp.take_along_axis(eigenvectors, -coil_count[:, None, None], axis=-1)
        flat_variance = _estimate_flat_variance(compress_coils(kspace, weakest_vector)[..., 0], measured)
        return jnp.where(has_few_coils, jnp.minimum(variance, flat_variance), variance)

    variance = jax.lax.cond(has_few_coils.any(), apply_flat_bound, lambda: variance)
    return (arrays.compute_safe_sqrt(variance)[:, None] * is_active)[:, None, None]
