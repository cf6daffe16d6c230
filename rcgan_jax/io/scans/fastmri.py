"""HDF5 files in fastMRI's layout, or with the axes that `--axes` names."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.arrays import StoredArray, join_complex_parts, make_array_scan, select_kspace_array
from rcgan_jax.io.scans.axes import AXES_OPTION, COMPLEX_AXIS, SCAN_AXES, AxesSpec
from rcgan_jax.io.scans.axis_order import AxisOrder, resolve_axis_order
from rcgan_jax.io.scans.geometry import Geometry
from rcgan_jax.io.scans.header import IsmrmrdHeader
from rcgan_jax.io.scans.reader import ScanReader
from rcgan_jax.io.scans.scan import Scan

DEFAULT_ORDERS = {3: ("slices", "height", "width"), 4: SCAN_AXES}  # by the number of axes


def _decode_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def open_fastmri(path: Path, file: h5py.File, arrays: Mapping[str, StoredArray], axes: AxesSpec) -> ScanReader:
    name = axes.name if axes.name and axes.name in join_complex_parts(arrays) else "kspace"
    array = join_complex_parts(arrays).get(name)
    if not (
        array
        and math.prod(array.shape)
        and array.is_complex != (COMPLEX_AXIS in axes.order)
        and (axes.order or len(array.shape) in DEFAULT_ORDERS)
    ):
        actual = f"{file[name].dtype} {file[name].shape}" if isinstance(file.get(name), h5py.Dataset) else "split"
        raise InputError(
            f"{path}: {name} is {actual}; expected complex (slices, [coils,] H, W), or other axes in {AXES_OPTION}"
        )
    array = select_kspace_array(path, {name: array}, replace(axes, name=name))
    axis_order = resolve_axis_order(
        path, array.shape, axes if axes.order else AxesSpec(order=DEFAULT_ORDERS[len(array.shape)])
    )
    if "mask" in file and file["mask"].size > math.prod(array.shape):
        raise InputError(f"{path}: its mask, of shape {file['mask'].shape}, is larger than its k-space")
    header = IsmrmrdHeader(path, file.get("ismrmrd_header"))
    subject = _decode_text(file.attrs.get("patient_id", "")) or header.get_patient_id()
    acquisition = _decode_text(file.attrs.get("acquisition", ""))
    return ScanReader(axis_order.shape, partial(_read_scan, path, header, array, axis_order), subject, acquisition)


def _read_scan(path: Path, header: IsmrmrdHeader, array: StoredArray, axis_order: AxisOrder) -> Scan:
    with h5py.File(path, "r") as file:
        mask = file["mask"][()] if "mask" in file else None
        target = file["reconstruction_rss"].shape[-2:] if "reconstruction_rss" in file else None
    geometry = Geometry()
    if not axis_order.is_volume:
        # The array is already centred, so the header only locates its padding.
        columns = replace(header.locate_encoding("y", header.get_offset("y", axis_order.shape[3])), centre=None)
        geometry = Geometry(header.get_encoding("x"), columns, header.get_encoding("z").recon_fov, target_size=target)
    return make_array_scan(path, axis_order, array.load_values(), geometry, mask)
