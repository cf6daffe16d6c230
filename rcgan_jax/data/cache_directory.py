"""The local cache directory for prepared data."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from rcgan_jax.errors import InputError
from rcgan_jax.runtime.cache_eviction import evict_files
from rcgan_jax.runtime.filesystem import PathLike

MAX_CACHE_BYTES = 50 * 10**9
MIN_EVICTION_AGE_SECONDS = 7 * 24 * 3600  # a training set may exceed the bound, and must not be prepared at every start
ENTRY_PATTERNS = ("slices-v[0-9]", "squares")  # in directories named by 20 hexadecimal digits
MAX_DEFAULT_WORKER_COUNT = 16  # each holds one scan in memory


def hash_names(names: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(names).encode(errors="surrogateescape")).hexdigest()[:20]


def get_worker_count() -> int:
    """The default number of scans that are read concurrently: one for each core that this process may use."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, MAX_DEFAULT_WORKER_COUNT)


def make_cache_directory(cache_dir: PathLike, name: str) -> Path:
    """Create `name` in `cache_dir` or the user cache directory, with mode 0700 because it stores the user's images."""
    root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("rcgan_jax") / "data"
    root.mkdir(parents=True, exist_ok=True)
    (root / name).mkdir(mode=0o700, exist_ok=True)
    entries = [path for pattern in ENTRY_PATTERNS for path in root.glob(f"{'[0-9a-f]' * 20}/{pattern}")]
    for path in entries:
        if path.parent.name == name:
            with suppress(OSError):  # a cache of another user cannot be marked as used
                os.utime(path)
    evict_files((path for path in entries if path.parent.name != name), MAX_CACHE_BYTES, MIN_EVICTION_AGE_SECONDS)
    return root / name


def has_free_space(directory: Path, byte_count: int) -> bool:
    return byte_count <= shutil.disk_usage(directory).free


def check_free_space(directory: Path, byte_count: int) -> None:
    if not has_free_space(directory, byte_count):
        raise InputError(f"{directory.parent}: has no room for {byte_count / 1e9:.1f} GB of images; set data.cache_dir")
