"""Dispatch between the fastMRI and ISMRMRD layouts of HDF5 scans."""

import warnings
from pathlib import Path

import h5py

from rcgan_jax.io.scans.arrays import join_complex_parts
from rcgan_jax.io.scans.axes import AxesSpec
from rcgan_jax.io.scans.fastmri import open_fastmri
from rcgan_jax.io.scans.hdf5_arrays import list_datasets
from rcgan_jax.io.scans.header import IsmrmrdHeader
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader


def _has_readouts(item: object) -> bool:
    records = item.get("data") if isinstance(item, h5py.Group) else None
    return isinstance(records, h5py.Dataset) and {"head", "data"} <= set(records.dtype.names or ())


def open_hdf5(path: Path, axes: AxesSpec) -> ScanReader:
    with h5py.File(path, "r") as file:
        arrays = list_datasets(path, file)
        if isinstance(file.get("kspace"), h5py.Dataset) or {"kspace", axes.name} & join_complex_parts(arrays).keys():
            return open_fastmri(path, file, arrays, axes)
        groups = [name for name, item in file.items() if _has_readouts(item)]
        if not groups:
            raise NotAScanError(f"{path}: holds no k-space; expected fastMRI's 'kspace' dataset or ISMRMRD's readouts")
        group = axes.select_name(path, groups, "dataset")
        header = IsmrmrdHeader(path, file[group].get("xml"))
    with warnings.catch_warnings():  # the ismrmrd package is slow to import, and turns on every warning as it does
        from rcgan_jax.io.scans.mrd import open_mrd
    return open_mrd(path, group, header, axes)
