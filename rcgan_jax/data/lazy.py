"""Sequences whose items are made when they are read."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def map_lazily(function: Callable[[Any], T], items: Sequence[Any]) -> Sequence[T]:
    import grain  # slow to import, and sampling needs none

    return grain.MapDataset.source(items).map(function)
