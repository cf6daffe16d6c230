"""A sampler as a `jax.export` program, which runs where this package is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops.random import derive_keys
from rcgan_jax.physics import Operator
from rcgan_jax.sampling.sampler import Sampler

PLATFORMS = ("cpu", "cuda", "tpu")


@contextmanager
def _omit_source_locations() -> Iterator[None]:
    """By default each operation records its Python traceback, whose paths name the installation and the user."""
    frame_limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", frame_limit)


def to_program(sampler: Sampler, y: Any, op: Operator | None, num_samples: int = 32) -> jax.export.Exported:
    """Return a program `call(seed, y, *arrays of op)` for any batch size, with the weights inside.

    `y` and the arrays of `op` give shapes and types alone, and have a batch axis. Without `op` the run's own is used.
    A method that gives one estimate returns it as the only sample, whatever the seed.
    """
    arrays, structure = jax.tree.flatten(op)

    def sample_example(key: Array, y: Array, *arrays: Array) -> Array:
        example_op = jax.tree.unflatten(structure, [array[None] for array in arrays])
        return sampler.draw_images(key[None], y[None], example_op, num_samples)[0]

    def sample_batch(seed: Array, y: Array, *arrays: Array) -> Array:
        # Under vmap the networks see a batch of one, and none of them needs to know of symbolic sizes.
        return jax.vmap(sample_example)(derive_keys(jax.random.key(seed), jnp.arange(y.shape[0])), y, *arrays)

    batch = jax.export.symbolic_shape("batch")
    inputs = (jax.ShapeDtypeStruct(batch + array.shape[1:], array.dtype) for array in (y, *arrays))
    with _omit_source_locations():
        export_program = jax.export.export(jax.jit(sample_batch), platforms=PLATFORMS)
        return export_program(jax.ShapeDtypeStruct((), jnp.int32), *inputs)
