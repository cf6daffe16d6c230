"""The trained sampler."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from ml_collections import ConfigDict

from rcgan_jax import physics
from rcgan_jax.errors import InputError
from rcgan_jax.models import Estimator, build_generator
from rcgan_jax.ops.backend import get_backend_settings
from rcgan_jax.ops.random import derive_keys, ensure_typed_key, fold_in_keys
from rcgan_jax.physics import Operator
from rcgan_jax.physics.views import View
from rcgan_jax.sampling.input_checks import validate_measurement
from rcgan_jax.sampling.sharding import map_over_shards

# The keys are stored in sampler.safetensors, as in operator/Masking/mask.
STORED_OPERATORS: dict[str, type[Operator]] = {
    name: getattr(physics, name)
    for name in ("BlockSensing", "Blur", "Downsampling", "Masking", "MulticoilMRI", "Radon", "SingleCoilMRI", "Unknown")
}


def _choose_chunk_size(num_samples: int, entry_count: int) -> int:
    budget = get_backend_settings().chunk_entries
    # A divisor, since a remainder would be compiled a second time.
    return max(
        size for size in range(1, min(max(budget // entry_count, 1), num_samples) + 1) if num_samples % size == 0
    )


def join_chunks(chunks: Array) -> Array:
    """(chunks, chunk, batch, ...) → (batch, samples, ...)."""
    return jax.lax.collapse(chunks, 0, 2).swapaxes(0, 1)


class Sampler(struct.PyTreeNode):
    """Draws posterior samples. It is a pytree, so pass it as an argument through jit, vmap and grad."""

    params: Any
    op: Operator | None  # the run's own, if it has a fixed one
    generator: Any = struct.field(pytree_node=False)  # a Generator or an Estimator
    data_consistency: bool = struct.field(pytree_node=False)
    float32: bool = struct.field(pytree_node=False, default=False, kw_only=True)  # instead of bfloat16 and TF32

    @classmethod
    def from_config(cls, config: ConfigDict, params: Any, op: Operator | None) -> "Sampler":
        return cls(params, op, build_generator(**config.generator.to_dict()), config.data_consistency)

    @property
    def draws_samples(self) -> bool:
        """False if the method gives only a point estimate, from `reconstruct`."""
        return not isinstance(self.generator, Estimator)

    def use_precision(self) -> AbstractContextManager[Any]:
        """The context in which to trace the generator."""
        return jax.default_matmul_precision("highest") if self.float32 else nullcontext()

    def draw_samples(self, keys: Array, y: Array, op: Operator, num_samples: int) -> Array:
        """All samples at once, as training needs them. `keys` has one key per example."""
        return jax.vmap(self._make_sample_function(keys, y, op), out_axes=1)(jnp.arange(num_samples))

    def _make_sample_function(self, keys: Array, y: Array, op: Operator) -> Callable[[Array], Array]:
        """Encode `y` once, and return a function from a sample index to that sample of every example."""
        if not self.draws_samples:
            raise InputError("this run's method gives one estimate, not a posterior; call reconstruct")
        with self.use_precision():
            context = self.generator.apply({"params": self.params}, y, op, method="encode")

        def draw_sample(index: Array) -> Array:
            with self.use_precision():
                raw = self.generator.apply({"params": self.params}, context, fold_in_keys(keys, index), method="decode")
            return op.project(raw, y) if self.data_consistency else raw

        return draw_sample

    def resolve_inputs(self, key: Array, y: Array, op: Operator | None) -> tuple[Array, Array, Operator]:
        """Return one key per example, `y`, and `op` or else the run's operator."""
        op = self.op if op is None else op
        if op is None:
            raise InputError("this run has no fixed operator; pass the measurement's own as `op`")
        key = ensure_typed_key(key)
        if key.shape not in ((), (len(y),)):
            raise InputError(f"expected one key or {len(y)}, one per example; got shape {key.shape}")
        return key if key.shape else derive_keys(key, jnp.arange(len(y))), y, op

    def make_chunk_function(
        self, keys: Array, y: Array, op: Operator, num_samples: int, view: View | None
    ) -> tuple[Callable[[Array], Any], Array]:
        """Return a function from indices (chunk,) to samples (chunk, batch, ...), and all indices (chunks, chunk)."""
        if num_samples < 1:
            raise InputError(f"num_samples is {num_samples}; it must be at least 1")
        draw_sample = self._make_sample_function(keys, y, op)
        apply_view = view(y, op) if view else lambda x: x
        chunk_size = _choose_chunk_size(num_samples, math.prod(op.domain(y).shape))
        return jax.vmap(lambda index: apply_view(draw_sample(index))), jnp.arange(num_samples).reshape(-1, chunk_size)

    @validate_measurement
    @partial(jax.jit, static_argnames=("num_samples", "view"))
    def sample(
        self, key: Array, y: Array, op: Operator | None = None, num_samples: int = 32, *, view: View | None = None
    ) -> Array:
        """Return samples (batch, num_samples, ...) of the posterior given `y` (batch, ...), in y's units.

        `key` is one key or one per example. A `view` from rcgan_jax.physics.views is applied to each sample as it is
        drawn, so that many samples need only the memory of their images.
        """

        def sample_shard(sampler: Sampler, keys: Array, y: Array, op: Operator) -> Array:
            return jax.tree.map(join_chunks, jax.lax.map(*sampler.make_chunk_function(keys, y, op, num_samples, view)))

        return map_over_shards(sample_shard, self, *self.resolve_inputs(key, y, op))

    @validate_measurement
    @partial(jax.jit, static_argnames="view")
    def reconstruct(self, y: Array, op: Operator | None = None, *, view: View | None = None) -> Array:
        """Return the point estimate (batch, ...). For a posterior, this is the mean of 32 samples with a fixed key."""
        keys = jnp.broadcast_to(jax.random.key(0), len(y))
        if self.draws_samples:
            return jax.tree.map(partial(jnp.mean, axis=1), self.sample(keys, y, op, view=view))

        def reconstruct_shard(sampler: Sampler, keys: Array, y: Array, op: Operator) -> Array:
            with sampler.use_precision():
                x = sampler.compute_estimate(keys, y, op)
            x = op.project(x, y) if self.data_consistency else x
            return view(y, op)(x) if view else x

        return map_over_shards(reconstruct_shard, self, *self.resolve_inputs(keys, y, op))

    def compute_estimate(self, keys: Array, y: Array, op: Operator) -> Array:
        """An estimator's raw output."""
        return self.generator.apply({"params": self.params}, y, op)

    def draw_images(self, key: Array, y: Any, op: Operator | None, num_samples: int, view: View | None = None) -> Any:
        """Return (batch, P, ...): `num_samples` samples or, with P = 1, the point estimate."""
        if self.draws_samples:
            return self.sample(key, y, op, num_samples, view=view)
        return jax.tree.map(lambda x: x[:, None], self.reconstruct(y, op, view=view))

    def export_arrays(self) -> dict[str, Any]:
        """Return the arrays that a run stores."""
        kind = type(self.op).__name__
        operator = {kind: self.op.export_arrays()} if self.op and STORED_OPERATORS.get(kind) is type(self.op) else {}
        return {"params": self.params, "operator": operator}
