"""The numeric datasets of an HDF5 file, as MATLAB and h5py write them."""

import math
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.arrays import StoredArray

COMPLEX_FIELD_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"))


def _check_written(path: Path, dataset: h5py.Dataset) -> None:
    """HDF5 reads storage that was never allocated as zeros, which would pass for unmeasured k-space."""
    if dataset.is_virtual or dataset.external:
        return
    is_complete = dataset.id.get_storage_size() > 0
    if is_complete and dataset.chunks and dataset.ndim > 2:
        grid = [math.ceil(size / chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
        if dataset.id.get_num_chunks() < math.prod(grid):
            # A writer may skip unmeasured lines, but not a whole slice or coil.
            planes = set()
            dataset.id.chunk_iter(lambda chunk: planes.add(chunk.chunk_offset[:-2]))
            is_complete = len(planes) == math.prod(grid[:-2])
    if not is_complete:
        raise InputError(
            f"{path}: is incomplete: {dataset.name} of shape {dataset.shape} has data that were never written"
        )


def _load_dataset(path: Path, name: str, is_reversed: bool) -> np.ndarray:
    with h5py.File(path, "r") as file:
        dataset = file[name]
        _check_written(path, dataset)
        if dataset.dtype.names:
            values = dataset.astype([(field, np.float32) for field in dataset.dtype.names])[()].view(np.complex64)
        else:
            values = dataset.astype(np.complex64 if dataset.dtype.kind == "c" else np.float32)[()]
    return values.T if is_reversed else values


def list_datasets(path: Path, file: h5py.File, is_reversed: bool = False) -> dict[str, StoredArray]:
    """The numeric datasets at the root and in its groups, by name. `is_reversed` reverses their axes."""
    items = dict(file.items())
    for group_name, group in file.items():
        if isinstance(group, h5py.Group) and not group_name.startswith("#"):  # MATLAB's own groups
            items |= {f"{group_name}/{name}": item for name, item in group.items()}
    arrays = {}
    for name, item in items.items():
        if isinstance(item, h5py.Dataset) and item.shape:
            is_complex = item.dtype.kind == "c" or item.dtype.names in COMPLEX_FIELD_NAMES
            if is_complex or item.dtype.kind in "biuf":
                shape = item.shape[::-1] if is_reversed else item.shape
                arrays[name] = StoredArray(shape, is_complex, partial(_load_dataset, path, name, is_reversed))
    return arrays
