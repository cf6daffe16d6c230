"""The device mesh: batches are sharded along the example axis, and the state is replicated or sharded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rcgan_jax.errors import InputError

BATCH_AXIS = "examples"
MIN_SHARDED_ENTRIES = 512  # a smaller array saves less memory than gathering it costs time
BatchFunction = Callable[[Any, Any], Any]  # of (replicated inputs, sharded examples)


@dataclass(frozen=True)
class DataParallelMesh:
    batch_sharding: NamedSharding
    replicated_sharding: NamedSharding

    @classmethod
    def from_devices(cls, devices: list[jax.Device] | None = None) -> "DataParallelMesh":
        # Sorted by process, so that each host holds consecutive rows of a batch.
        mesh = Mesh(sorted(devices or jax.devices(), key=lambda device: device.process_index), (BATCH_AXIS,))
        return cls(NamedSharding(mesh, PartitionSpec(BATCH_AXIS)), NamedSharding(mesh, PartitionSpec()))

    @property
    def device_count(self) -> int:
        return self.replicated_sharding.num_devices

    def choose_state_shardings(self, state: Any, sharded: bool) -> Any:
        """Return a sharding for each array. If `sharded`, large arrays are split along their longest divisible axis."""

        def choose_sharding(array: Any) -> NamedSharding:
            divisible = [(size, axis) for axis, size in enumerate(array.shape) if size % self.device_count == 0]
            if not (sharded and divisible and array.size >= MIN_SHARDED_ENTRIES):
                return self.replicated_sharding
            return self.replicated_sharding.update(spec=PartitionSpec(*[None] * max(divisible)[1], BATCH_AXIS))

        return jax.tree.map(choose_sharding, state)

    def gather_to_host(self, tree: Any) -> Any:
        """Return unsharded NumPy arrays on every host. All hosts must call it."""
        return jax.device_get(jax.jit(_return_input, out_shardings=self.replicated_sharding)(tree))

    def map_examples(self, function: BatchFunction) -> BatchFunction:
        """Run `function(shared, examples)` on each device's examples, and join its per-example results.

        Without shard_map, XLA gathers the whole batch onto every device for each FFT.
        """
        return self._map_per_device(function, self.batch_sharding)

    def average_over_examples(self, function: BatchFunction, microbatches: int = 1) -> BatchFunction:
        """Like `map_examples`, for a function whose results are means over its examples.

        Each device splits its examples into `microbatches` parts, and one all-reduce averages the results.
        """

        def compute_mean(shared: Any, examples: Any) -> Any:
            return jax.lax.pmean(_average_microbatches(partial(function, shared), examples, microbatches), BATCH_AXIS)

        return self._map_per_device(compute_mean, self.replicated_sharding)

    def _map_per_device(self, function: BatchFunction, out: NamedSharding) -> BatchFunction:
        # Without check_vma, a gradient taken inside is per device, and is not summed implicitly.
        specs = (self.replicated_sharding.spec, self.batch_sharding.spec)
        return jax.shard_map(function, mesh=out.mesh, in_specs=specs, out_specs=out.spec, check_vma=False)

    def check_batch_size(self, batch_size: int, microbatches: int) -> None:
        device_counts = {len(jax.local_devices(host)) for host in range(jax.process_count())}
        if len(device_counts) > 1:
            raise InputError(f"every host needs the same number of devices, and these have {sorted(device_counts)}")
        divisor = self.device_count * microbatches
        if batch_size % divisor:
            rounded_down = batch_size // divisor * divisor
            sizes = " or ".join(str(size) for size in (rounded_down, rounded_down + divisor) if size)
            raise InputError(
                f"train.batch_size is {batch_size}, which does not divide among {self.device_count} device(s) "
                f"and {microbatches} microbatch(es); use {sizes}"
            )


def _return_input(tree: Any) -> Any:
    return tree


def _average_microbatches(function: Any, examples: Any, count: int) -> Any:
    """Return the mean of `function` over `count` microbatches, evaluated sequentially."""
    if count == 1:
        return function(examples)
    stacked = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), examples)
    zeros = optax.tree.zeros_like(jax.eval_shape(function, jax.tree.map(lambda a: a[0], stacked)))
    add_scaled = optax.tree.add_scale
    return jax.lax.scan(lambda total, batch: (add_scaled(total, 1 / count, function(batch)), None), zeros, stacked)[0]
