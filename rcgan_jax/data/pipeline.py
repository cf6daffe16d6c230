"""Grain pipelines from examples to batches on the devices. Each host reads only its own rows of a batch."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import grain
import jax
import numpy as np
from jax.sharding import NamedSharding

from rcgan_jax.batch import Batch
from rcgan_jax.data.problem import Problem

READ_OPTIONS = grain.ReadOptions(num_threads=4, prefetch_buffer_size=4)


def stack_examples(examples: Sequence[Batch]) -> Batch:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def _transfer_to_devices(shards: grain.MapDataset, sharding: NamedSharding) -> Iterator[Batch]:
    arrays = shards.map(lambda shard: jax.make_array_from_process_local_data(sharding, shard))
    with closing(iter(arrays.to_iter_dataset(READ_OPTIONS))) as batches:
        yield from batches


def make_training_batches(
    problem: Problem,
    seed: int,
    batch_size: int,
    steps: range,
    sharding: NamedSharding,
    resample_measurements: bool = True,
) -> Iterator[Batch]:
    """The batches of `steps`. A batch depends on the seed and its step alone, so a run stores no data position.

    Without `resample_measurements`, each example has a fixed mask and noise: several would leak its ground truth.
    """
    size = problem.training_size()
    order = grain.MapDataset.range(size).shuffle(seed).repeat(steps.stop * batch_size // size + 1)
    if resample_measurements:
        examples = order.random_map(problem.training_example, seed=seed)
    else:
        examples = order.map(lambda index: problem.training_example(index, np.random.default_rng([seed, 0, index])))
    examples, host_count = examples[steps.start * batch_size : steps.stop * batch_size], jax.process_count()
    shards = examples.batch(batch_size // host_count, batch_fn=stack_examples)
    return _transfer_to_devices(shards[jax.process_index() :: host_count], sharding)


def make_scoring_batches(
    examples: Sequence[Batch], batch_size: int, sharding: NamedSharding
) -> Iterator[tuple[Batch, int]]:
    """Return (batch, valid example count) pairs in order. The last batch is padded to avoid recompilation."""
    total = len(examples)
    padded = grain.MapDataset.range(total + -total % batch_size).map(lambda index: examples[min(index, total - 1)])
    counts = (min(batch_size, total - start) for start in range(0, total, batch_size))
    return zip(_transfer_to_devices(padded.batch(batch_size, batch_fn=stack_examples), sharding), counts, strict=True)
