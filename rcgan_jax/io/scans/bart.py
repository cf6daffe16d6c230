"""K-space in BART's pairs of a .cfl and a .hdr file."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.arrays import open_array
from rcgan_jax.io.scans.axes import AXES_OPTION, COUNTERS, DEPTH_AXIS, AxesSpec
from rcgan_jax.io.scans.kspace_checks import is_radial
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader, check_file_length
from rcgan_jax.io.scans.scan import Scan

DIMENSION_NAMES = {3: "coils", 5: "contrast", 10: "repetition", 11: "phase", 13: "slices", 14: "average"}
MAX_HEADER_BYTES = 2**16
CFL_DTYPE = np.dtype("<c8")


def get_sibling_path(path: Path, suffix: str) -> Path:
    return path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)


def read_dimensions(path: Path) -> tuple[int, ...]:
    header = get_sibling_path(path, ".hdr")
    if not header.is_file():
        raise InputError(f"{path}: its header {header.name} is missing")
    with header.open(encoding="utf-8-sig", errors="replace") as file:
        match = re.search(r"^\s*#\s*Dimensions\s*\n(.*)", file.read(MAX_HEADER_BYTES), re.MULTILINE | re.IGNORECASE)
    if not match and path == header:
        raise NotAScanError(f"{path}: is not a BART header")
    if not match or not re.fullmatch(r"(\s*[1-9][0-9]{0,17}\b){1,32}\s*", match[1]):
        raise InputError(f"{header}: expected the line '# Dimensions', and then a line of sizes with spaces between")
    return tuple(map(int, match[1].split()))


def _infer_axes(path: Path, shape: tuple[int, ...], axes: AxesSpec) -> AxesSpec:
    non_unit_sizes = {dimension: size for dimension, size in enumerate(shape) if size > 1}
    plane = [dimension for dimension in non_unit_sizes if dimension < 3]
    if len(plane) == 3 and non_unit_sizes.keys() & {3, 13} != {3}:
        raise InputError(
            f"{path}: is 3-D ({'×'.join(map(str, shape[:3]))}), with one coil or several slabs. Name its axes with "
            f"{AXES_OPTION}, such as height,width,coils, or height,width,{DEPTH_AXIS} for 3-D k-space"
        )
    if len(plane) < 2:
        raise NotAScanError(f"{path}: holds no k-space; expected two of its first three sizes to be above 1")
    names = DIMENSION_NAMES | dict(zip(plane, ("height", "width", DEPTH_AXIS), strict=False))
    for dimension, size in non_unit_sizes.items():
        if dimension not in names:
            raise InputError(f"{path}: its dimension {dimension} has size {size}; name all the axes with {AXES_OPTION}")
        if names[dimension] in COUNTERS:
            axes.require_counter_index(path, names[dimension], size)
    return replace(axes, order=tuple(names[dimension] for dimension in non_unit_sizes))


def _is_real(path: Path) -> bool:
    """BART stores masks, trajectories and magnitude images as complex numbers too."""
    with path.open("rb") as file:
        return not any(np.frombuffer(block, CFL_DTYPE).imag.any() for block in iter(partial(file.read, 2**20), b""))


def open_cfl(path: Path, axes: AxesSpec) -> ScanReader:
    shape = read_dimensions(path)
    if path.suffix.lower() == ".hdr":
        raise InputError(f"{path}: its data file {get_sibling_path(path, '.cfl').name} is missing")
    actual_size, expected_size = path.stat().st_size, CFL_DTYPE.itemsize * math.prod(shape)
    if actual_size == expected_size and _is_real(path):
        raise NotAScanError(f"{path}: holds no k-space; its values are all real")
    load_array = partial(np.memmap, path, CFL_DTYPE, "r", shape=shape, order="F")
    reader = open_array(path, shape, axes if axes.order else _infer_axes(path, shape, axes), load_array)
    check_file_length(path, actual_size, expected_size)
    if actual_size > expected_size:
        raise InputError(f"{path}: has {actual_size:,} bytes, but its header accounts for only {expected_size:,}")
    if axes.order or shape[0] > 1:
        return reader
    return replace(reader, read_scan=lambda: _reject_non_cartesian(reader.read_scan()))


def _reject_non_cartesian(scan: Scan) -> Scan:
    """BART stores radial and spiral data as (1, samples, spokes) too."""
    if is_radial(scan.kspace):
        raise InputError(
            f"{scan.path}: looks radial or spiral, and only Cartesian scans can be read. If it is Cartesian, say so by "
            f"naming its axes with {AXES_OPTION}, such as height,width,coils"
        )
    return scan
