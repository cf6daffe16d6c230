"""Elementwise operations and reductions on real or complex arrays."""

import jax
import jax.numpy as jnp
from jax import Array


def square_magnitude(x: Array) -> Array:
    """|x|², with a gradient at zero."""
    return x.real**2 + x.imag**2


def sum_plane_power(x: Array, axis: int) -> Array:
    """Σ|x|² over a short `axis`, plane by plane: XLA fuses that in any layout, unlike a reduction on a CPU."""
    first, *others = map(square_magnitude, jnp.moveaxis(x, axis, 0))
    return sum(others, first)


def compute_safe_sqrt(x: Array) -> Array:
    """√x, with gradient 0 rather than NaN at zero. NaN propagates."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def compute_unit_phase(x: Array) -> Array:
    """x / |x|, and 1 at zero."""
    return jnp.exp(1j * jnp.angle(x))


def convert_to_channels(x: Array) -> Array:
    """Real parts, then imaginary parts if there are any."""
    return jnp.concatenate([x.real, x.imag], axis=-1) if jnp.iscomplexobj(x) else x


def convert_from_channels(channels: Array, like: Array) -> Array:
    """Invert `convert_to_channels`. The result is complex if `like` is."""
    channels = channels.astype(jnp.float32)
    return jax.lax.complex(*jnp.split(channels, 2, axis=-1)) if jnp.iscomplexobj(like) else channels


def compute_example_mean(values: Array) -> Array:
    """Reduce (batch, ...) to (batch,)."""
    return values.reshape(len(values), -1).mean(axis=1)
