"""What the soft-SENSE generator estimates from a measurement without learned weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.models.multicoil import compute_mask_statistics, get_mri_mask, normalise_measurement
from rcgan_jax.ops.arrays import square_magnitude
from rcgan_jax.physics import MulticoilMRI, Operator, coils, to_kspace
from rcgan_jax.physics.mri import SoftSense
from rcgan_jax.physics.sensitivity import estimate_map_sets

MAX_CONDITIONED_COIL_COUNT = 16  # the most that pretraining simulates


class ScanInputs(NamedTuple):
    y: Array  # (batch, virtual coils, H, W), divided by `scale`
    op: SoftSense
    spatial_conditioning: Array  # (batch, H, W, 2): the zero-filled magnitude and the second set's eigenvalue
    scalar_conditioning: Array  # (batch, n), each of order one
    noise_bound: Array  # (batch, the scan's coils): an upper bound on the noise std; zero for an empty coil
    basis: Array | None  # (batch, the scan's coils, virtual coils), if the coils were compressed
    scale: Array


def _compute_ring_energies(y: Array) -> list[Array]:
    """The mean energy (batch,) of the measured k-space points at high, middle and low frequencies."""
    energy = square_magnitude(to_kspace(y)).sum(axis=-1)
    is_measured = energy > 1e-10  # unmeasured and padded points hold rounding error only
    rows, columns = (np.fft.fftshift(np.fft.fftfreq(size)) for size in y.shape[1:3])
    radius = np.hypot(rows[:, None], columns)
    rings = (2 * radius.clip(0, 0.5)) ** 12, abs(radius - 0.25) < 0.05, abs(radius - 0.11) < 0.03
    weights = [is_measured * ring.astype(np.float32) for ring in rings]
    return [jnp.sum(energy * w, axis=(1, 2)) / (w.sum(axis=(1, 2)) + 1e-3) + 1e-6 for w in weights]


def prepare_inputs(y: Array, op: Operator, virtual_coils: int) -> ScanInputs:
    """Normalise coil images `y` (batch, H, W, coils), compress them to at most `virtual_coils`, and calibrate."""
    mask = get_mri_mask(y, op)
    y, scale = normalise_measurement(y)
    is_active = coils.find_active_coils(y)
    y, basis = coils.limit_coil_count(y, virtual_coils)
    coil_count = is_active.sum(axis=-1).clip(1, virtual_coils)
    maps, eigenvalue = estimate_map_sets(y, MulticoilMRI(mask))

    energies = _compute_ring_energies(jax.lax.stop_gradient(y))
    full_mask = jnp.broadcast_to(mask, y.shape[:3])
    acs_width = MulticoilMRI(full_mask).get_acs_mask(y)[:, y.shape[1] // 2].sum(axis=-1)
    scalars = [
        *(0.5 * statistic for statistic in compute_mask_statistics(full_mask, average_rows=True)),
        jnp.log(acs_width.clip(1, 48) / 12),
        jnp.log((acs_width / y.shape[2]).clip(0.02, 0.4) / 0.1),
        jnp.log(jnp.minimum(coil_count, MAX_CONDITIONED_COIL_COUNT) / 4),
        *(jnp.log(energy) / 2 + offset for energy, offset in zip(energies, (2.0, 1.5, 0.5), strict=True)),
    ]
    return ScanInputs(
        y=jnp.moveaxis(y, -1, 1),
        op=SoftSense(maps, mask),
        spatial_conditioning=jnp.stack([0.5 * coils.root_sum_of_squares(y), eigenvalue], axis=-1),
        scalar_conditioning=jnp.stack(scalars, axis=-1),
        noise_bound=jnp.sqrt(energies[0] / coil_count)[:, None] * is_active,
        basis=basis,
        scale=scale,
    )
