"""A local copy of a gs:// `data.path`, for images and arrays. Scans are too large, and are read one at a time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from rcgan_jax.data.cache_directory import check_free_space, hash_names, make_cache_directory
from rcgan_jax.errors import InputError
from rcgan_jax.runtime import bucket, filesystem

DOWNLOAD_THREAD_COUNT = 32  # small files are bound by latency


def fetch_data_path(path: str) -> Path:
    """Return a local `path` as it is. Copy a file or directory in a bucket to the user's cache directory."""
    if not filesystem.is_bucket_path(path):
        return Path(path).expanduser()
    source, client = filesystem.parse_path(path), bucket.get_client(path)
    if not source.exists():
        raise InputError(f"{path}: no such file or directory")
    objects = bucket.list_objects(source, recursive=True) if source.is_dir() else {"": client.info(path)}
    versions = sorted(f"{name} {entry['generation']}" for name, entry in objects.items())
    root = make_cache_directory("", hash_names([path, *versions])) / "mirror" / source.name

    def download_object(name: str) -> None:
        with filesystem.replace_atomically(root / name) as temporary:
            client.get_file(str(source / name), str(temporary))

    with FileLock(root.parents[1] / "lock"), ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT) as pool:
        # An object's name may hold any text, and must not lead out of `root`.
        names = (name for name in objects if not {"", ".."} & set(name.split("/")) or not name)
        missing = [name for name in names if not (root / name).exists()]
        check_free_space(root.parents[1], sum(objects[name]["size"] for name in missing))
        list(pool.map(download_object, missing))
    return root
