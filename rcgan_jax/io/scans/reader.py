"""The reader interface, limits and errors shared by all scan formats."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.scan import Scan

MAX_SLICES, MAX_COILS, MAX_SIDE, MAX_POINTS = 2**16, 256, 4096, 2**30

ScanShape = tuple[int, int, int, int]  # slices, coils, height, width


class NotAScanError(InputError):
    """A valid file that contains no scan. Directory listings skip it."""


@dataclass(frozen=True)
class ScanReader:
    """A scan file that is complete and within the limits. `read_scan` loads its data."""

    shape: ScanShape
    read_scan: Callable[[], Scan]
    subject: str | None = None  # by default the name of the file
    acquisition: str = ""


def check_scan_limits(path: Path, shape: ScanShape, stored_shape: Sequence[int] = ()) -> None:
    """`stored_shape` is that of the array in the file, where the scan is only a part of it."""
    slices, coils, *sides = shape
    points = max(math.prod(shape), math.prod(stored_shape))
    if slices > MAX_SLICES or coils > MAX_COILS or max(sides) > MAX_SIDE or points > MAX_POINTS:
        raise InputError(
            f"{path}: {points:,} points, in {slices:,} slice(s) of {sides[0]}×{sides[1]} with {coils} coil(s), are "
            f"past the limits of {MAX_POINTS:,} points, {MAX_SLICES:,} slices, {MAX_SIDE} a side and {MAX_COILS} coils"
        )


def check_file_length(path: Path, actual: int, expected: int) -> None:
    if actual < expected:
        raise InputError(f"{path}: is truncated: it has {actual:,} bytes, and its header calls for {expected:,}")


@contextmanager
def wrap_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert any read error to an InputError that names `path`."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path}: does not fit in the memory that is free") from error
    except Exception as error:  # the libraries raise many exception types for damaged files
        raise InputError(f"{path}: not a readable {format_name} file ({error})") from error
