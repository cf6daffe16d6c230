"""Random centred k-space masks. Sizes are static and all other parameters are traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.physics.simulator.random_source import RandomSource

ACCELERATION_RANGE = (2.0, 10.0)


def _simulate_columns(rng: RandomSource, width: int, acceleration: Array) -> Array:
    """Equispaced, uniformly random or variable-density columns (width,) around a fully sampled centre."""
    offsets, kind = jnp.arange(width) - width // 2, rng.draw_uniform()
    centre_size = jnp.clip(width / acceleration * rng.draw_uniform(0.22, 0.55), 5, 40)
    centre = abs(offsets + 0.25) < centre_size / 2
    fraction = ((width / acceleration - centre_size) / (width - centre_size)).clip(0.04, 1)
    spacing = jnp.where(kind < 0.22, jnp.round(acceleration).clip(2, 8), 1 / fraction)
    equispaced = (offsets + jnp.floor(rng.draw_uniform(0, 24))) % spacing < 1
    density = (1.05 - abs(offsets) / (width / 2)) ** jnp.where(kind < 0.8, 0.0, rng.draw_uniform(0.5, 4)) * ~centre
    uniforms = jax.random.uniform(rng.split_key(), (2, width))
    random = uniforms[0] < density * fraction * (width - centre_size) / density.sum()
    is_dropped = uniforms[1] < 0.2 * rng.draw_bernoulli(0.15)  # as the calibration check drops columns
    return centre | (jnp.where(kind < 0.52, equispaced, random) & ~is_dropped)


def _simulate_points(rng: RandomSource, height: int, width: int, acceleration: Array) -> Array:
    """A sheared lattice, or random or low-discrepancy points of variable density, around a central block."""
    rows, columns = np.arange(height)[:, None] - height // 2, np.arange(width) - width // 2
    radius, kind = np.hypot(rows / (height / 2), columns / (width / 2)), rng.draw_uniform()
    density = (1.5 - radius) ** rng.draw_uniform(-1, 5).clip(0) * (rng.draw_bernoulli(0.6) | (radius < 1))
    jitter = jax.random.uniform(rng.split_key(), (height, width))
    # The R2 sequence keeps points apart, as Poisson-disc sampling does.
    thresholds = jnp.where(kind < 0.4, jitter, (0.7548777 * rows + 0.5698403 * columns + 0.25 * jitter) % 1)
    points = thresholds < density / density.mean() / acceleration
    row_step, column_step = jnp.floor(rng.draw_uniform(2, 4, (2,)))
    lattice = (rows % row_step == 0) & ((columns + rng.draw_bernoulli(0.5) * rows // row_step) % column_step == 0)
    half_size = rng.draw_uniform(4, 14)
    return jnp.where(kind > 0.82, lattice, points) | (
        (abs(rows + 0.25) < half_size) & (abs(columns + 0.25) < half_size)
    )


def _simulate_truncation(rng: RandomSource, size: int, probability: float) -> Array:
    """The points (size,) that remain if, with `probability`, one side is unmeasured: partial Fourier or echo."""
    limit = jnp.where(rng.draw_bernoulli(probability), rng.draw_uniform(0.1, 0.38), 1.0) * size
    return (jnp.arange(size) - size // 2) * jnp.sign(rng.draw_normal()) < limit


def simulate_mask(rng: RandomSource, height: int, width: int, two_dimensional: bool) -> Array:
    """A boolean mask: (1, width), or (height, width) if `two_dimensional`."""
    acceleration, is_partial_only = rng.draw_log_uniform(*ACCELERATION_RANGE), rng.draw_bernoulli(0.02)
    mask = _simulate_columns(rng, width, acceleration)[None]
    if two_dimensional:
        is_asymmetric_echo = rng.draw_bernoulli(0.25)
        points = _simulate_points(rng, height, width, 1.4 * acceleration)
        mask = jnp.where(is_asymmetric_echo, mask & _simulate_truncation(rng, height, 1.0)[:, None], points)
    return jnp.where(
        is_partial_only, _simulate_truncation(rng, width, 1.0), mask & _simulate_truncation(rng, width, 0.1)
    )
