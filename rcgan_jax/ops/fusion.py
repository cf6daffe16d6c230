"""A fusion barrier that stops XLA from recomputing an array at each use."""

import jax
from jax import Array


def _apply_fusion_barrier(x: Array) -> Array:
    return jax.lax.cond(jax.lax.optimization_barrier(True), lambda: x, lambda: -x)


@jax.custom_jvp
@jax.jit
def materialise_array(x: Array) -> Array:
    """Return `x`, forcing XLA to store it in a buffer.

    On a CPU, XLA repeats the arithmetic behind x for every coil that reads it, and does not vectorise it. It drops a
    plain barrier too early to help (jaxlib 0.10), but cannot fuse across a branch that is chosen behind one.
    """
    return jax.lax.platform_dependent(x, cpu=_apply_fusion_barrier, default=lambda x: x)


materialise_array.defjvps(lambda tangent, _, x: tangent)
