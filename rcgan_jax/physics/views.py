"""Views, which map an x to the real image that is displayed and scored.

A view takes the measurement and returns a function of x, so that work on the measurement is shared by all samples.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops.arrays import compute_safe_sqrt, sum_plane_power
from rcgan_jax.physics.coils import root_sum_of_squares, sense_combine
from rcgan_jax.physics.mri import MulticoilMRI
from rcgan_jax.physics.operator import Operator
from rcgan_jax.physics.sensitivity import estimate_combination_maps

View = Callable[[Array, Operator], Callable[[Array], Array]]


def make_plain_view(y: Array, op: Operator) -> Callable[[Array], Array]:
    return lambda x: jnp.abs(x) if jnp.iscomplexobj(x) else x


def make_clipped_view(y: Array, op: Operator) -> Callable[[Array], Array]:
    """Clip to [0, 1], as the compressive-sensing literature does before scoring."""
    return lambda x: x.clip(0, 1)


def rss(y: Array, op: Operator) -> Callable[[Array], Array]:
    """Return a function from coil images (batch, H, W, coils) to their root sum of squares (batch, H, W)."""
    return lambda x: compute_safe_sqrt(sum_plane_power(x, axis=-1))


def complex_sense(y: Array, op: Operator) -> Callable[[Array], Array]:
    """Return a function from coil images to their complex SENSE combination (batch, H, W), for output only."""
    assert isinstance(op, MulticoilMRI)
    maps = estimate_combination_maps(y, op)
    return lambda x: sense_combine(x, maps)


def sense(y: Array, op: Operator) -> Callable[[Array], Array]:
    """Like `complex_sense`, but the function returns the magnitude."""
    combine = complex_sense(y, op)
    return lambda x: root_sum_of_squares(combine(x)[..., None])


COIL_COMBINATIONS: dict[str, View] = {"rss": rss, "sense": sense}
