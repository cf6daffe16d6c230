"""Finding and reading scans, in every format. `axes` is the text of `--axes` or `data.axes`."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import h5py

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import bart, hdf5, matlab, nifti, numpy_files, siemens
from rcgan_jax.io.scans.axes import AxesSpec, parse_axes
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader, wrap_read_errors
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.runtime import bucket, filesystem

logger = logging.getLogger(__name__)

MAX_CACHED_BYTES = 2**30  # of checked scans, so that they need not be read again
MAX_LISTED_NAMES = 8
SUPPORTED_FORMATS = ".h5, .mrd, .dat, .cfl, .npy, .npz, .mat or NIfTI"


@dataclass(frozen=True)
class ScanInfo:
    """What is known of a scan without reading its k-space."""

    path: Path
    slice_count: int
    coil_count: int
    width: int
    subject: str
    acquisition: str
    has_subject_id: bool = False  # otherwise `subject` is the file's stem


@dataclass(frozen=True)
class _ScanFormat:
    name: str
    open_reader: Callable[[Path, AxesSpec], ScanReader]
    # Only a directory's lowest-rank scans are read: other formats beside them are usually derived files.
    rank: int


_HDF5 = _ScanFormat("HDF5", hdf5.open_hdf5, 0)
_BART = _ScanFormat("BART", bart.open_cfl, 1)
_NIFTI = _ScanFormat("NIfTI", nifti.open_nifti, 3)
_FORMATS = {
    **dict.fromkeys((".h5", ".hdf5"), _HDF5),
    ".mrd": _ScanFormat("ISMRMRD", hdf5.open_hdf5, 1),
    **dict.fromkeys((".cfl", ".hdr"), _BART),
    ".npy": _ScanFormat("NumPy", numpy_files.open_npy, 1),
    ".npz": _ScanFormat("NumPy", numpy_files.open_npz, 1),
    ".mat": _ScanFormat("MATLAB", matlab.open_mat, 1),
    ".dat": _ScanFormat("Siemens", siemens.open_siemens, 2),
    **dict.fromkeys((".nii", ".nii.gz"), _NIFTI),
}


def _get_suffix(path: Path) -> str:
    return next((suffix for suffix in _FORMATS if path.name.lower().endswith(suffix)), "")


def _get_format(path: Path) -> _ScanFormat:
    return _FORMATS.get(_get_suffix(path), _HDF5)


def _resolve_data_file(path: Path) -> Path:
    """Resolve a BART header path, or a path without extension, to its .cfl file."""
    cfl = bart.get_sibling_path(path, ".cfl") if _get_suffix(path) == ".hdr" else Path(f"{path}.cfl")
    return cfl if (_get_suffix(path) == ".hdr" or not path.exists()) and cfl.exists() else path


def _open_scan(path: Path, axes: str) -> ScanReader:
    if not (_get_suffix(path) or h5py.is_hdf5(path)):
        raise InputError(f"{path}: is not a scan; an MRI run takes {SUPPORTED_FORMATS} files")
    with wrap_read_errors(path, _get_format(path).name):
        return _get_format(path).open_reader(path, parse_axes(axes))


def list_scan_files(path: Path) -> list[Path]:
    """Every file that the scan is read from."""
    return [path, bart.get_sibling_path(path, ".hdr")] if _get_format(path) is _BART else [path]


def is_simulated(path: Path) -> bool:
    return _get_format(path) is _NIFTI


def read_scan_info(path: Path, axes: str = "") -> ScanInfo:
    reader = _open_scan(path, axes)
    subject = path.name[: -len(_get_suffix(path)) or None] if reader.subject is None else reader.subject
    return ScanInfo(path, *reader.shape[:2], reader.shape[3], subject, reader.acquisition, bool(reader.subject))


def read_scan(path: Path, axes: str = "") -> Scan:
    if filesystem.is_bucket_path(path):
        with bucket.download_temporarily(list_scan_files(path)) as local_path:
            return replace(read_scan(local_path, axes), path=path)
    reader = _open_scan(path, axes)
    with wrap_read_errors(path, _get_format(path).name):
        return reader.read_scan()


def list_scans(path: Path, axes: str = "") -> list[ScanInfo]:
    """List the scan at `path`, or a directory's scans by name. Truncated files raise; non-scans are skipped."""
    path = _resolve_data_file(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.is_dir():
        files = {_resolve_data_file(file) for file in path.iterdir() if not file.is_dir()}
        scans = select_scans(path, files, lambda file: read_scan_info(file, axes))
    else:
        scans = [read_scan_info(path, axes)]
    warn_if_simulated(path, scans)
    return scans


def warn_if_simulated(path: Path, scans: Sequence[ScanInfo]) -> None:
    if is_simulated(scans[0].path):
        coil_count = nifti.SIMULATED_COIL_COUNT
        logger.warning("%s holds magnitudes, not k-space: phase, %d coils and noise are simulated.", path, coil_count)


def find_scans(path: Path, axes: str = "") -> list[Path]:
    return [scan.path for scan in list_scans(path, axes)]


def select_scans(directory: Path, files: Iterable[Path], read_info: Callable[[Path], ScanInfo]) -> list[ScanInfo]:
    """Return the scans among the `files` of `directory`."""
    candidates = sorted(file for file in files if _get_suffix(file) and not file.name.startswith("."))
    scans: list[ScanInfo] = []
    unrelated, outranked = [], []
    for file in sorted(candidates, key=lambda file: _get_format(file).rank):
        if scans and _get_format(file).rank > _get_format(scans[0].path).rank:
            outranked.append(file)
            continue
        try:
            scans.append(read_info(file))
        except NotAScanError as error:
            unrelated.append((file, error))
    if not scans:
        example = f" ({unrelated[0][1]})" if unrelated else ""
        raise InputError(f"{directory}: the directory holds no {SUPPORTED_FORMATS} scans{example}")
    if unrelated:
        logger.info("%s: skipping files without a scan: %s.", directory, _format_names([file for file, _ in unrelated]))
    if outranked:
        skipped = f"beside {_get_format(scans[0].path).name} scans, these are not read: {_format_names(outranked)}"
        message = "%s: %s. If they are scans, move them to a separate directory."
        logger.warning(message, directory, skipped, extra={"is_stored": False})
    return scans


def _format_names(paths: Sequence[Path]) -> str:
    more = f" and {len(paths) - MAX_LISTED_NAMES} more" if len(paths) > MAX_LISTED_NAMES else ""
    return ", ".join(path.name for path in paths[:MAX_LISTED_NAMES]) + more


def read_validated_scans(paths: Sequence[Path], axes: str = "") -> Iterator[Scan]:
    """Yield the scans in order, once all have been validated. Those past `MAX_CACHED_BYTES` are read twice."""
    cached_scans, remaining_bytes = {}, MAX_CACHED_BYTES
    for path in paths[1:]:
        cached_scans[path] = read_scan(path, axes)
        remaining_bytes -= cached_scans[path].kspace.nbytes
        if remaining_bytes < 0:
            del cached_scans[path]
    for path in paths:
        yield cached_scans.pop(path) if path in cached_scans else read_scan(path, axes)
