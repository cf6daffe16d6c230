"""Batches of simulated scans, computed on the devices that train on them."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.batch import Batch
from rcgan_jax.ops.random import derive_keys
from rcgan_jax.physics import MulticoilMRI, root_sum_of_squares
from rcgan_jax.physics.simulator import simulate_coil_images, simulate_scan
from rcgan_jax.runtime.mesh import DataParallelMesh


def _derive_example_keys(seeds: tuple[int, ...], example_count: int) -> Array:
    return derive_keys(reduce(jax.random.fold_in, seeds[1:], jax.random.key(seeds[0])), jnp.arange(example_count))


@jax.jit(static_argnames=("shape", "layout"))
def simulate_batch(
    sources: Array, seeds: tuple[int, ...], acceleration_edges: Array, shape: tuple[int, ...], layout: DataParallelMesh
) -> Batch:
    """One scan and mask of `shape` (H, W, coils, mask dimensions) for each of the uint8 `sources` (batch, n, n)."""
    height, width, coil_count, mask_ndim = shape

    def simulate_example(edges: Array, example: tuple[Array, Array]) -> Batch:
        x, mask = simulate_scan(example[0], example[1] / 255, (height, width, coil_count), mask_ndim == 2)
        return Batch(x, MulticoilMRI(mask), group=jnp.sum(1 / mask.mean() >= edges))

    examples = _derive_example_keys(seeds, len(sources)), sources
    return layout.map_examples(jax.vmap(simulate_example, (None, 0)))(acceleration_edges, examples)


@jax.jit(static_argnames="layout")
def resimulate_scans(x: Array, seeds: tuple[int, ...], layout: DataParallelMesh) -> Array:
    """Random scans of the shape of the coil images `x` (batch, n, n, coils), with their magnitudes as sources."""

    def simulate_example(_: None, example: tuple[Array, Array]) -> Array:
        source = root_sum_of_squares(example[1])
        return simulate_coil_images(example[0], source / (source.max() + 1e-12), x.shape[1:])  # type: ignore[arg-type]

    return layout.map_examples(jax.vmap(simulate_example, (None, 0)))(None, (_derive_example_keys(seeds, len(x)), x))
