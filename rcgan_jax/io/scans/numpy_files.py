"""K-space in NumPy's .npy and .npz files."""

import math
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from rcgan_jax.io.scans.arrays import StoredArray, open_array, select_kspace_array
from rcgan_jax.io.scans.axes import AxesSpec
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader, check_file_length
from rcgan_jax.runtime.filesystem import has_creator_trailer


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, int]:
    """Return the array shape, or () unless it is numeric, whether it is complex, and the expected file length."""
    is_v1 = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if is_v1 else np.lib.format.read_array_header_2_0)(file)
    return shape if dtype.kind in "biufc" else (), dtype.kind == "c", file.tell() + math.prod(shape) * dtype.itemsize


def open_npy(path: Path, axes: AxesSpec) -> ScanReader:
    if has_creator_trailer(path):
        raise NotAScanError(f"{path}: is an output of sample, not a scan")
    with path.open("rb") as file:
        shape, is_complex, length = _read_header(file)
    array = StoredArray(shape, is_complex, partial(np.load, path, mmap_mode="r"))
    select_kspace_array(path, {"": array}, replace(axes, name=""))
    reader = open_array(path, shape, axes, array.load_values)
    check_file_length(path, path.stat().st_size, length)
    return reader


def _load_member(path: Path, name: str) -> np.ndarray:
    with np.load(path) as arrays:
        return arrays[name]


def open_npz(path: Path, axes: AxesSpec) -> ScanReader:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in (member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")):
            with archive.open(f"{name}.npy") as file:
                shape, is_complex, _ = _read_header(file)
            arrays[name] = StoredArray(shape, is_complex, partial(_load_member, path, name))
    array = select_kspace_array(path, arrays, axes)
    return open_array(path, array.shape, axes, array.load_values, arrays.get("mask"))
