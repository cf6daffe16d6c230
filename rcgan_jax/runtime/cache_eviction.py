"""A size bound for on-disk caches."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG


def evict_files(paths: Iterable[Path], max_bytes: int, min_age_seconds: float = 0) -> None:
    """Delete the least recently used of `paths` beyond `max_bytes`, except those used within `min_age_seconds`."""
    entries = []
    for path in paths:
        with suppress(OSError):  # a concurrent process has evicted it
            if S_ISREG((status := path.stat()).st_mode):
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total_bytes = 0
    for last_use, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes and time.time() - last_use >= min_age_seconds:
            with suppress(OSError):
                path.unlink()
