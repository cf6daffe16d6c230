"""Sampling on the device mesh of the caller's measurements."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from rcgan_jax.physics import Operator


def _is_batch_independent(op: Operator, y: Array) -> bool:
    """A mask (W,) and masks (batch, 1, W) look alike when W is the batch size, so try the operator on one example."""
    x = op.domain(y)
    try:
        return jax.eval_shape(op.apply, jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)).shape[0] == 1
    except (TypeError, ValueError):
        return False


def _find_batched_leaves(op: Operator, y: Array) -> Operator:
    """For each of the operator's arrays, whether it has a batch axis."""
    is_shared = _is_batch_independent(op, y)
    return jax.tree.map(lambda a: not is_shared and jnp.shape(a)[:1] == y.shape[:1], op)


def map_examples_sequentially(
    function: Callable[[Array, Array, Operator], Array], keys: Array, y: Array, op: Operator
) -> Array:
    """Call `function(keys, y, op)` on each example as a batch of one, in a compiled loop."""
    batched_leaves = _find_batched_leaves(op, y)

    def map_example(index: Array) -> Array:
        example_op = jax.tree.map(
            lambda a, is_batched: jnp.asarray(a)[index, None] if is_batched else a, op, batched_leaves
        )
        return function(keys[index, None], y[index, None], example_op)[0]

    return jax.lax.map(map_example, jnp.arange(len(y)))


def map_over_shards(
    function: Callable[[Any, Array, Array, Operator], Any], shared: Any, keys: Array, y: Array, op: Operator
) -> Any:
    """Call `function(shared, keys, y, op)`, whose results are per example, on each device's part of the batch.

    Without shard_map, XLA gathers the whole batch for each FFT, and on a CPU it then fails.
    """
    sharding = jax.typeof(y).sharding
    mesh = sharding.mesh
    if mesh.size <= 1 or mesh.manual_axes:
        return function(shared, keys, y, op)
    axes: tuple[str, ...] = ()
    for axis in mesh.axis_names:
        if len(y) % math.prod(mesh.shape[name] for name in (*axes, axis)) == 0:
            axes += (axis,)
    sharded, replicated = PartitionSpec(sharding.spec[0] or axes or None), PartitionSpec()
    op_specs = jax.tree.map(lambda is_batched: sharded if is_batched else replicated, _find_batched_leaves(op, y))
    specs = (jax.tree.map(lambda _: replicated, shared), sharded, sharded, op_specs)
    inputs = (shared, keys, y, op)
    if mesh.explicit_axes:  # shard_map moves nothing along these by itself
        inputs = jax.reshard(inputs, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=sharded, check_vma=False)(*inputs)
