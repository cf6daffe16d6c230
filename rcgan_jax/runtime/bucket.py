"""Bulk transfers with a gs:// bucket. gcsfs retries each request that fails with a transient error."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rcgan_jax.errors import InputError
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.filesystem import PathLike


def get_client(path: PathLike) -> Any:
    import fsspec  # slow to import

    filesystem.parse_path(path)  # checks the scheme, and configures the client
    return fsspec.filesystem("gcs")


def list_objects(directory: PathLike, recursive: bool = False) -> dict[str, dict[str, Any]]:
    """Return the metadata, such as "size" and "generation", of the objects in `directory`, by relative name."""
    client, prefix = get_client(directory), str(directory).removeprefix("gs://").rstrip("/") + "/"
    try:
        entries = client.find(prefix, detail=True).values() if recursive else client.ls(prefix, detail=True)
    except FileNotFoundError:
        return {}
    files = (entry for entry in entries if entry["type"] == "file" and not entry["name"].endswith("/"))
    return {entry["name"].removeprefix(prefix): entry for entry in files if entry["name"].startswith(prefix)}


@contextmanager
def download_temporarily(paths: Sequence[Path]) -> Iterator[Path]:
    """Copy objects of one directory to local disk, and yield the first copy. An InputError names the originals."""
    with tempfile.TemporaryDirectory(prefix="rcgan-jax-") as directory:
        for path in paths:
            get_client(path).get_file(str(path), str(Path(directory, path.name)))
        try:
            yield Path(directory, paths[0].name)
        except InputError as error:
            raise type(error)(str(error).replace(directory, str(paths[0].parent))) from error
