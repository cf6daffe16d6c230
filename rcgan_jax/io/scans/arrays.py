"""K-space in plain arrays: complex, as separate real and imaginary arrays, or real with an axis for both parts."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from rcgan_jax.io.scans.axes import AXES_OPTION, COMPLEX_AXIS, AxesSpec
from rcgan_jax.io.scans.axis_order import AxisOrder, resolve_axis_order
from rcgan_jax.io.scans.construction import make_scan
from rcgan_jax.io.scans.geometry import Geometry
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.io.scans.volume import apply_volume_mask, transform_readout

# The suffixes of a real part's name, with those of its imaginary part.
IMAGINARY_SUFFIXES = {"real": ("imag", "imaginary"), "re": ("im",), "_r": ("_i",)}


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    is_complex: bool
    load_values: Callable[[], np.ndarray]


def _load_parts(real: StoredArray, imaginary: StoredArray) -> np.ndarray:
    values = np.empty(real.shape, np.complex64)
    values.real = real.load_values()
    values.imag = imaginary.load_values()
    return values


def join_complex_parts(arrays: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
    """Add a complex array NAME for each pair such as NAME_real and NAME_imag. An empty NAME becomes kspace."""
    real_arrays = {name.lower(): array for name, array in arrays.items() if not array.is_complex}
    joined = {}
    for name, real in arrays.items():
        match = re.fullmatch(f"(.*?)({'|'.join(IMAGINARY_SUFFIXES)})", name, re.IGNORECASE)
        if match is None or real.is_complex:
            continue
        for suffix in IMAGINARY_SUFFIXES[match[2].lower()]:
            imaginary = real_arrays.get(match[1].lower() + suffix)
            if imaginary and imaginary.shape == real.shape:
                load_values = partial(_load_parts, real, imaginary)
                joined[match[1].rstrip("_/") or "kspace"] = StoredArray(real.shape, True, load_values)
    return joined | dict(arrays)


def select_kspace_array(path: Path, arrays: Mapping[str, StoredArray], axes: AxesSpec) -> StoredArray:
    """The k-space among a file's numeric arrays."""
    arrays, is_real = join_complex_parts(arrays), COMPLEX_AXIS in axes.order
    names = [
        name
        for name, array in arrays.items()
        if sum(size > 1 for size in array.shape) >= 2 + is_real and array.is_complex != is_real
    ]
    if not names:
        raise NotAScanError(
            f"{path}: holds no k-space; expected a complex array with two or more axes, or a real one whose axis of "
            f"real and imaginary parts is named {COMPLEX_AXIS} in {AXES_OPTION}"
        )
    return arrays[axes.select_name(path, names, "kspace")]


def _reorder_mask(mask: np.ndarray, axis_order: AxisOrder) -> np.ndarray:
    """Return a stored `mask`, whose axes are in the order of k-space, as ([slices,] H, W) or one line."""
    for omitted_axis in ("coils", ""):
        sizes = {name: size for name, size in axis_order.sizes.items() if size > 1 and name != omitted_axis}
        if len(sizes) > 2 and mask.squeeze().shape == tuple(sizes.values()):
            return AxisOrder(sizes, axis_order.counter_indices).reorder_array(mask, np.float32).max(axis=1)
    row_axis, column_axis = map(list(axis_order.sizes).index, axis_order.output_axes[2:])
    return mask.swapaxes(-1, -2) if mask.ndim > 1 and row_axis > column_axis else mask


def make_array_scan(
    path: Path, axis_order: AxisOrder, array: np.ndarray, geometry: Geometry, mask: np.ndarray | None = None
) -> Scan:
    kspace = axis_order.reorder_array(array, np.complex64)
    del array  # frees a reordered array's original
    if axis_order.is_volume and mask is not None and np.squeeze(mask).ndim == 3:
        mask = apply_volume_mask(path, kspace, mask, axis_order)
    elif mask is not None:
        mask = _reorder_mask(mask, axis_order)
    fraction = transform_readout(path, kspace) if axis_order.is_volume else 1
    return replace(make_scan(path, kspace, geometry, mask), symmetric_echo_fraction=fraction)


def open_array(
    path: Path,
    shape: Sequence[int],
    axes: AxesSpec,
    load_array: Callable[[], np.ndarray],
    mask: StoredArray | None = None,
) -> ScanReader:
    """Open an array without a header. `load_array` returns its values."""
    axis_order = resolve_axis_order(path, shape, axes)
    if mask and not Counter(size for size in mask.shape if size > 1) <= Counter(shape):
        mask = None  # of something else than this k-space

    def read_scan() -> Scan:
        return make_array_scan(path, axis_order, load_array(), Geometry(), mask.load_values() if mask else None)

    return ScanReader(axis_order.shape, read_scan)
