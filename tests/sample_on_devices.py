"""Sample on two devices with each parallelism API, and print the errors relative to one device."""

import json
import sys

import jax
import numpy as np
from helpers import compute_relative_error, make_equispaced_mask, sample_complex_normal
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import rcgan_jax
from rcgan_jax.physics import MulticoilMRI

sampler = rcgan_jax.load(sys.argv[1])
keys = jax.random.split(jax.random.key(0), 4)
op = MulticoilMRI(np.stack([make_equispaced_mask(16, spacing, 6)[None] for spacing in (2, 3, 4, 5)]))
y = op.apply(sample_complex_normal(0, 4, 16, 16, 2))
expected = sampler.sample(keys, y, op, 2)
auto, explicit = (jax.make_mesh((2,), ("b",), (kind,)) for kind in (AxisType.Auto, AxisType.Explicit))
batch_spec = PartitionSpec("b")


def draw_samples(sampler, keys, y, op):
    return sampler.sample(keys, y, op, 2)


results, is_sharded = {}, {}
for name, mesh in (("auto", auto), ("explicit", explicit)):
    arguments = (sampler, keys, jax.device_put(y, NamedSharding(mesh, batch_spec)), op)
    program = jax.jit(draw_samples).lower(*arguments).compile()
    results[name] = program(*arguments)
    is_sharded[name] = results[name].addressable_shards[0].data.shape[0] == 2 and "all-gather" not in program.as_text()
halves = jax.tree.map(lambda a: a.reshape(2, 2, *a.shape[1:]), (keys, y, op))
results["pmap"] = jax.pmap(draw_samples, in_axes=(None, 0, 0, 0))(sampler, *halves).reshape(expected.shape)
mapped = jax.shard_map(
    draw_samples, mesh=auto, in_specs=(PartitionSpec(), batch_spec, batch_spec, batch_spec), out_specs=batch_spec
)
results["shard_map"] = jax.jit(mapped)(sampler, keys, y, op)
print(
    json.dumps(
        {"errors": {name: compute_relative_error(a, expected) for name, a in results.items()}, "is_sharded": is_sharded}
    )
)
