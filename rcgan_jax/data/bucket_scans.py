"""Listing the scans of a gs:// directory. Each is downloaded once, and an index stores what was read from it."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rcgan_jax.data.cache_directory import get_worker_count, hash_names, make_cache_directory
from rcgan_jax.errors import InputError
from rcgan_jax.io.digests import hash_files
from rcgan_jax.io.scans import ScanInfo, list_scan_files, read_scan_info, select_scans, warn_if_simulated
from rcgan_jax.io.scans.reader import NotAScanError
from rcgan_jax.runtime import bucket, filesystem
from rcgan_jax.runtime.progress import make_progress_bar

INDEX_FILE = "index.json"
SCANS_PER_INDEX_WRITE = 128  # the most that a preemption makes the next machine download again

_entries: dict[Path, dict[str, Any]] = {}  # of each scan, as of the latest listing of its directory


def get_scan_digest(path: Path) -> str:
    """The `hash_files` digest of a listed scan."""
    return _entries[path]["digest"]


def get_scan_generations(path: Path) -> list[str]:
    """The generation of each of a listed scan's objects, which changes whenever the object is written."""
    return _entries[path]["generations"]


def _describe_scan(files: list[Path], axes: str) -> dict[str, Any]:
    try:
        with bucket.download_temporarily(files) as path:
            info = asdict(read_scan_info(path, axes))
            return {"info": info | {"path": path.name}, "digest": hash_files(list_scan_files(path))}
    except NotAScanError as error:
        return {"error": str(error)}


def _locate_index(directory: Path, axes: str, cache_dir: str) -> Any:
    key = hash_names([str(directory), axes, version("rcgan-jax"), *(field.name for field in fields(ScanInfo))])
    is_remote = filesystem.is_bucket_path(cache_dir)
    return (filesystem.parse_path(cache_dir) / key if is_remote else make_cache_directory(cache_dir, key)) / INDEX_FILE


def list_bucket_scans(directory: Path, axes: str, cache_dir: str) -> list[ScanInfo]:
    """As `list_scans`. Only the objects that the index in `cache_dir` lacks are downloaded."""
    if not (objects := bucket.list_objects(directory)):
        raise InputError(f"{directory}: no such directory, or it holds no files")
    paths = [directory / name for name in sorted(objects) if not name.lower().endswith(".hdr")]
    files = {path: [file for file in list_scan_files(path) if file.name in objects] for path in paths}
    generations = {path: [objects[file.name]["generation"] for file in files[path]] for path in paths}
    index_path, index = _locate_index(directory, axes, cache_dir), {}
    with suppress(FileNotFoundError, json.JSONDecodeError):
        index = json.loads(index_path.read_bytes())

    def is_indexed(path: Path) -> bool:
        return index.get(path.name, {}).get("generations") == generations[path]

    def add_to_index(path: Path) -> None:
        index[path.name] = _describe_scan(files[path], axes) | {"generations": generations[path]}

    def get_scan_info(path: Path) -> ScanInfo:
        if not is_indexed(path):  # the other files of its format will be asked for too
            pending = [p for p in paths if p.suffix == path.suffix and p.name[0] != "." and not is_indexed(p)]
            bar = make_progress_bar("Indexing", "scan", total=len(pending))
            with bar, ThreadPoolExecutor(get_worker_count()) as pool:
                for start in range(0, len(pending), SCANS_PER_INDEX_WRITE):
                    for _ in pool.map(add_to_index, pending[start : start + SCANS_PER_INDEX_WRITE]):
                        bar.update()
                    filesystem.write_text(index_path, json.dumps(index))
        entry = _entries[path] = index[path.name]
        if "error" in entry:
            raise NotAScanError(entry["error"])
        return ScanInfo(**entry["info"] | {"path": path})

    scans = select_scans(directory, paths, get_scan_info)
    warn_if_simulated(directory, scans)
    return scans
