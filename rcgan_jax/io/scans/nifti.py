"""NIfTI magnitude volumes, made into scans by simulating phase, coils and noise."""

import gzip
import hashlib
import math
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AXES_OPTION, COMPLEX_AXIS, AxesSpec
from rcgan_jax.io.scans.axis_order import resolve_axis_order
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader, check_file_length, check_scan_limits
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.runtime.filesystem import CREATOR

SIMULATED_COIL_COUNT = 8
DEFAULT_AXIS_ORDER = ("width", "height", "slices")
MILLIMETRES_PER_UNIT = {1: 1000, 3: 0.001}  # by NIfTI's codes for metres and microns
MAX_UNDERSHOOT = 0.25  # of the peak: interpolation leaves negative values, but none this large


def open_nifti(path: Path, axes: AxesSpec) -> ScanReader:
    import nibabel

    image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image) or image.get_data_dtype().kind not in "iuf" or image.ndim < 2:
        raise NotAScanError(f"{path}: is not a volume of real numbers")
    header, stored = image.header, image.dataobj
    if header["descrip"].item() == CREATOR.encode():
        raise NotAScanError(f"{path}: is an output of sample, not a scan")
    if not axes.order:
        volume_count = math.prod(image.shape[3:])
        if volume_count > 1 and len(axes.counter_indices) != 1 and not axes.use_mean:
            raise InputError(f"{path}: holds {volume_count} volumes; choose with {AXES_OPTION}, such as repetition=0")
        axes = replace(axes, order=(*DEFAULT_AXIS_ORDER, *(["average"] if axes.use_mean else axes.counter_indices)))
    axis_order = resolve_axis_order(path, image.shape, axes)
    slices, coils, height, width = axis_order.shape
    if coils > 1 or axis_order.is_volume or COMPLEX_AXIS in axes.order:
        raise InputError(f"{path}: is a magnitude volume, so its axes cannot include coils, depth or complex")
    shape = (slices, SIMULATED_COIL_COUNT, height, width)
    check_scan_limits(path, shape)
    _check_not_truncated(path, stored.offset + math.prod(image.shape) * stored.dtype.itemsize)  # type: ignore[attr-defined]

    def read_scan() -> Scan:
        kspace = _simulate_kspace(path, axis_order.reorder_array(np.asanyarray(stored), np.float32)[:, 0])
        unit = MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)
        axis_spacing = dict(zip(axes.order, (unit * header["pixdim"][1:]).tolist(), strict=False))
        spacing = (axis_spacing.get("slices", 1.0), axis_spacing["height"], axis_spacing["width"])
        return Scan(path, kspace, (height, width), np.ones(width, bool), True, None, spacing)

    subject = re.match(r"sub-[A-Za-z0-9]+", path.name)  # as BIDS names its files
    return ScanReader(shape, read_scan, subject[0] if subject else None)


def _check_not_truncated(path: Path, length: int) -> None:
    if path.suffix.lower() != ".gz":
        check_file_length(path, path.stat().st_size, length)
        return
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        if int.from_bytes(file.read(), "little") == length % 2**32:  # gzip stores this in its last 4 bytes
            return
    try:
        with gzip.open(path) as decompressed:
            check_file_length(path, decompressed.seek(length), length)
    except EOFError as error:
        raise InputError(f"{path}: is truncated: its compressed data stop early") from error


def _simulate_kspace(path: Path, volume: np.ndarray) -> np.ndarray:
    from rcgan_jax.physics.simulation import simulate_from_magnitudes  # SciPy's filters are slow to import

    if not np.isfinite(volume).all():
        raise InputError(f"{path}: holds NaN or infinite values")
    low, high = volume.min(), volume.max()
    if high <= 0 or low < -MAX_UNDERSHOOT * high:
        raise InputError(f"{path}: its values run from {low:g} to {high:g}, so they are not magnitudes")
    volume = volume.clip(0)
    # Seeded by the content, so a volume keeps its coils when its file is renamed or compressed.
    seed = int.from_bytes(hashlib.sha256(volume.data).digest())
    return simulate_from_magnitudes(np.random.default_rng(seed), volume, SIMULATED_COIL_COUNT)
