"""Local and bucket paths, and atomic file writes."""

import hashlib
import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from etils import epath

from rcgan_jax.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
CREATOR = "rcgan-jax sample"  # marks the outputs of `sample`
HOST_DIGEST = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
TEMPORARY_NAME_PATTERN = re.compile(r"\.rcgan-jax\.(?P<host>\w{8})\.(?P<pid>\d{1,9})\.\w{8}\.partial")
STALE_SECONDS = 24 * 3600  # for the temporary files of another host, whose processes cannot be queried


def parse_path(path: PathLike) -> epath.Path:
    """Parse a local path or a bucket URL, such as gs://bucket/run."""
    if is_bucket_path(path):
        if not os.fspath(path).startswith("gs://"):
            raise InputError(f"{path}: only gs:// buckets can be used directly; mount any other as a directory")
        import fsspec.config

        # Other hosts write there too, and gcsfs would trust its first listing for ever.
        fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(os.fspath(path)).expanduser()


def is_bucket_path(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def resolve_path(path: PathLike) -> epath.Path:
    # resolve() would treat gs:// as a relative path.
    return parse_path(path) if is_bucket_path(path) else parse_path(path).resolve()


def make_overwrite_error(path: PathLike) -> InputError:
    return InputError(f"{path}: exists and was not written by this command, so it will not be overwritten")


def check_output_directory(out: PathLike, names: set[str], is_generated: Callable[[epath.Path], bool]) -> epath.Path:
    """Return the directory `out`. If it contains any of `names`, `is_generated(directory)` must be true."""
    directory = parse_path(out)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{out}: is a file, and the output is a directory")
    if (existing_names := names & set(list_names(directory))) and not is_generated(directory):
        raise make_overwrite_error(directory / min(existing_names))
    return directory


def list_names(directory: epath.Path) -> list[str]:
    return [path.name for path in directory.iterdir()] if directory.is_dir() else []


@contextmanager
def annotate_os_errors(path: PathLike) -> Iterator[None]:
    """Add `path` to an OSError that lacks a file name, such as ENOSPC."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).endswith(PARTIAL_SUFFIX)):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
        raise


def _is_stale(path: Path, host_digest: str, pid: int) -> bool:
    if host_digest != HOST_DIGEST:
        return time.time() - path.stat().st_mtime > STALE_SECONDS
    try:
        os.kill(pid, 0)  # signal 0 only tests whether the process exists
    except ProcessLookupError:
        return True
    return False


@cache  # once per directory, which may receive thousands of outputs
def _remove_stale_files(directory: Path) -> None:
    """Remove the temporary files of killed processes."""
    for path in directory.glob(f".*{PARTIAL_SUFFIX}"):
        with suppress(OSError):  # another user's file, or one that a concurrent process has removed
            match = TEMPORARY_NAME_PATTERN.fullmatch(path.name)
            if match and _is_stale(path, match["host"], int(match["pid"])):
                path.unlink()


@contextmanager
def make_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside the local `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_files(path.parent.absolute())
    temporary = path.with_name(f".rcgan-jax.{HOST_DIGEST}.{os.getpid()}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        with annotate_os_errors(path):
            yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replace_files(paths: Sequence[Path]) -> Iterator[Callable[[Path], Path]]:
    """Replace the local files `paths` as a set. Yield a function from one of them to the temporary path to write.

    Nothing changes until every file is on disk. All but `paths[0]` are then removed before any is renamed, so that no
    interruption leaves files of two results side by side. A path that was not written stays absent.
    """
    temporaries: dict[Path, Path] = {}
    with ExitStack() as stack:
        yield lambda path: temporaries.setdefault(path, stack.enter_context(make_temporary_path(path)))
        for temporary in temporaries.values():
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())  # reports deferred write errors, and makes the rename safe on power failure
        for path in paths[1:]:
            path.unlink(missing_ok=True)
        for path in filter(temporaries.__contains__, paths):
            temporaries[path].replace(path)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces the local `path` if the block succeeds."""
    with replace_files([path]) as stage_file:
        yield stage_file(path)


def write_files(directory: PathLike, contents: Mapping[str, bytes | None]) -> None:
    """Replace the named files in `directory` as `replace_files` does. A content of None removes the file."""
    new_contents = {name: data for name, data in contents.items() if data is not None}
    if is_bucket_path(directory):  # object uploads are atomic
        for name in list(contents)[1:]:
            (parse_path(directory) / name).unlink(missing_ok=True)
        for name, data in new_contents.items():
            (parse_path(directory) / name).write_bytes(data)
        return
    with replace_files([Path(directory, name) for name in contents]) as stage_file:
        for name, data in new_contents.items():
            stage_file(Path(directory, name)).write_bytes(data)


def write_bytes(path: PathLike, data: bytes) -> None:
    write_files(parse_path(path).parent, {parse_path(path).name: data})


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def read_tail(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - byte_count, 0))
        return file.read()


def has_creator_trailer(path: Path) -> bool:
    return read_tail(path, len(CREATOR)) == CREATOR.encode()
