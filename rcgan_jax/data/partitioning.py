"""Partitioning of evaluation examples across hosts, so that each is read and counted once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import jax

from rcgan_jax.batch import Batch
from rcgan_jax.data.lazy import map_lazily
from rcgan_jax.io.scans import ScanInfo
from rcgan_jax.runtime import distributed

ExampleSets = Iterable[Sequence[Batch]]


@dataclass(frozen=True)
class PerFileExampleSets:
    """Example sets that are partitioned by file. Each reader returns the sets of one file."""

    readers: Sequence[Callable[[], ExampleSets]]
    scans: Sequence[ScanInfo]  # the file of each reader

    def __iter__(self) -> Iterator[Sequence[Batch]]:
        return (examples for read in self.readers for examples in read())


def _get_local_shard(examples: Sequence[Batch]) -> ExampleSets:
    size = -(-len(examples) // jax.process_count())
    indices = range(len(examples))[jax.process_index() * size :][:size]
    return [map_lazily(examples.__getitem__, indices)] if indices else []


def partition_across_hosts(sets: ExampleSets) -> Iterator[tuple[int, list[tuple[int, Sequence[Batch]]]]]:
    """Yield this host's file index and sets for each round, each set with the global index of its first example."""
    host_count, host = jax.process_count(), jax.process_index()
    rounds: Iterable[Callable[[], ExampleSets]]
    if isinstance(sets, PerFileExampleSets):
        empty_readers: list[Callable[[], ExampleSets]] = [list] * (-len(sets.readers) % host_count)
        rounds = [*sets.readers, *empty_readers][host::host_count]
    else:
        rounds = (partial(_get_local_shard, examples) for examples in sets)
    offset, file_index = 0, host
    for read in rounds:
        local_sets = distributed.run_on_every_host(lambda: list(read()))  # noqa: B023
        sizes = [len(examples) for examples in local_sets]
        counts: list[int] = distributed.reduce_across_hosts(partial(sum, sizes), list)
        starts = (offset + sum(counts[:host]) + sum(sizes[:i]) for i in range(len(sizes)))
        yield file_index, list(zip(starts, local_sets, strict=True))
        offset, file_index = offset + sum(counts), file_index + host_count
