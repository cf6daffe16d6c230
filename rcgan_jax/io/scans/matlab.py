"""K-space in MATLAB's .mat files: version 7.3, which is HDF5, and the versions 5 to 7 before it."""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.io.scans.arrays import StoredArray, open_array, select_kspace_array
from rcgan_jax.io.scans.axes import AxesSpec
from rcgan_jax.io.scans.hdf5_arrays import list_datasets
from rcgan_jax.io.scans.reader import ScanReader, check_file_length

FILE_HEADER_BYTES, TAG_BYTES = 128, 8
VARIABLE_HEADER_BYTES = 4096  # upper bound on a variable's flags, shape and name
COMPRESSED_TYPE, COMPLEX_FLAG, NUMERIC_CLASSES = 15, 0x800, range(6, 16)


def open_mat(path: Path, axes: AxesSpec) -> ScanReader:
    import scipy.io

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            # MATLAB shows the axes in reverse. A file without its header was written from row-major arrays.
            arrays = list_datasets(path, file, is_reversed=file.userblock_size > 0)
    elif scipy.io.matlab.matfile_version(path)[0] == 1:
        arrays = dict(_list_variables(path))
    else:
        raise ValueError("it is neither of version 5 to 7 nor complete HDF5")
    array = select_kspace_array(path, arrays, axes)
    return open_array(path, array.shape, axes, array.load_values, arrays.get("mask"))


def _load_variable(path: Path, name: str) -> np.ndarray:
    import scipy.io

    return scipy.io.loadmat(path, variable_names=[name])[name]


def _list_variables(path: Path) -> Iterator[tuple[str, StoredArray]]:
    """Parse the variable headers, because SciPy's `whosmat` reports neither complex dtypes nor truncation."""
    length = path.stat().st_size
    with path.open("rb") as file:
        endian = "<" if file.read(FILE_HEADER_BYTES).endswith(b"IM") else ">"
        while (start := file.tell()) < length:
            check_file_length(path, length, start + TAG_BYTES)
            data_type, size = struct.unpack(endian + "II", file.read(TAG_BYTES))
            check_file_length(path, length, start + TAG_BYTES + size)
            header = file.read(min(size, VARIABLE_HEADER_BYTES))
            if data_type == COMPRESSED_TYPE:
                header = zlib.decompressobj().decompress(header, VARIABLE_HEADER_BYTES)[TAG_BYTES:]
            fields = _iterate_fields(header, endian)
            (flags,) = struct.unpack_from(endian + "I", next(fields))
            if flags & 0xFF in NUMERIC_CLASSES:
                shape = tuple(np.frombuffer(next(fields), endian + "i4").tolist())
                name = next(fields).decode("latin1")
                yield name, StoredArray(shape, bool(flags & COMPLEX_FLAG), partial(_load_variable, path, name))
            file.seek(start + TAG_BYTES + size)


def _iterate_fields(content: bytes, endian: str) -> Iterator[bytes]:
    while True:
        data_type, size = struct.unpack_from(endian + "II", content)
        if packed := data_type >> 16:  # up to four bytes share their tag's eight
            yield content[4 : 4 + packed]
            size = 0
        else:
            yield content[TAG_BYTES : TAG_BYTES + size]
        content = content[TAG_BYTES + size + -size % TAG_BYTES :]
