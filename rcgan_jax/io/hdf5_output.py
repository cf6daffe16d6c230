"""Creating HDF5 files, such that every failed write raises."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class DeferredErrorFile(io.FileIO):
    """Stores the first write error instead of raising it.

    h5py ignores an error while it closes a dataset, and the HDF5 library can crash after any failed write.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = self.error or error.with_traceback(None)  # its frames refer to HDF5's buffer
        return byte_count

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check_for_errors(self) -> None:
        if self.error:
            raise self.error


@contextmanager
def create_hdf5_file(path: Path) -> Iterator[tuple[h5py.File, DeferredErrorFile]]:
    """Yield the new file and its stream. A write error is raised on exit, or earlier by `stream.check_for_errors`."""
    with DeferredErrorFile(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream
        finally:
            stream.check_for_errors()
