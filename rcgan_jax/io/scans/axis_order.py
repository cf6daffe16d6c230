"""From an array with axes in any order to (slices, coils, height, width)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AXES_OPTION, COMPLEX_AXIS, DEPTH_AXIS, SCAN_AXES, AxesSpec
from rcgan_jax.io.scans.reader import ScanShape, check_scan_limits

VOLUME_AXES = ("height", "coils", DEPTH_AXIS, "width")  # each readout position of a 3-D scan becomes a slice


@dataclass(frozen=True)
class AxisOrder:
    sizes: dict[str, int]  # by the name of each axis, in the array's order
    counter_indices: dict[str, int]

    @property
    def is_volume(self) -> bool:
        return self.sizes.get(DEPTH_AXIS, 1) > 1

    @property
    def output_axes(self) -> tuple[str, ...]:
        return VOLUME_AXES if self.is_volume else SCAN_AXES

    @property
    def shape(self) -> ScanShape:
        slices, coils, height, width = (self.sizes.get(name, 1) for name in self.output_axes)
        return slices, coils, height, width

    def reorder_array(self, array: np.ndarray, dtype: type) -> np.ndarray:
        """Return (slices, coils, height, width) in memory, which stays valid after a memory-mapped file is closed."""
        indices = tuple(self.counter_indices.get(name, slice(None)) for name in self.sizes)
        is_copy_needed = bool(self.counter_indices) or isinstance(array, np.memmap) or not array.flags.writeable
        array = array.reshape(tuple(self.sizes.values()))[indices]
        names = [name for name in self.sizes if name not in self.counter_indices]
        if COMPLEX_AXIS in names:
            real, imaginary = np.moveaxis(array, names.index(COMPLEX_AXIS), 0)
            array = real + np.complex64(1j) * imaginary
            names.remove(COMPLEX_AXIS)
        if "average" in names:
            array = array.mean(names.index("average"))
            names.remove("average")
        order = [names.index(name) for name in self.output_axes if name in names]
        array = np.moveaxis(array, order, range(len(order)))
        with np.errstate(over="ignore"):  # infinite values are reported later, with their slice
            return np.array(array, dtype, order="C", copy=is_copy_needed or None).reshape(self.shape)


def resolve_axis_order(path: Path, shape: Sequence[int], axes: AxesSpec) -> AxisOrder:
    """Match the named axes to an array's. Axes of size 1 need no name, and MATLAB drops those at the end."""
    shape = tuple(map(int, shape))
    non_unit_shape = tuple(size for size in shape if size != 1)
    if not axes.order and len(non_unit_shape) > 2:
        prefix, suffix = ("slices,", ",slices") if len(non_unit_shape) > 3 else ("", "")
        raise InputError(
            f"{path}: does not say what the axes of its {shape} array are; name them in order with {AXES_OPTION}, "
            f"such as {prefix}coils,height,width or height,width,coils{suffix}. Height is the readout"
        )
    order = axes.order or ("height", "width")
    fitted = shape[: len(order)] if axes.order and set(shape[len(order) :]) <= {1} else non_unit_shape
    sizes = dict(zip(order, fitted + (1,) * len(order), strict=False))
    if len(fitted) > len(order) or min(fitted, default=0) < 1 or min(sizes["height"], sizes["width"]) < 2:
        raise InputError(f"{path}: its array of shape {shape} does not fit the axes {','.join(order)}")
    if sizes.get(COMPLEX_AXIS, 2) != 2:
        raise InputError(f"{path}: the axis {COMPLEX_AXIS} of its {shape} array has size {sizes[COMPLEX_AXIS]}, not 2")
    for name, index in axes.counter_indices.items():
        if index >= sizes.get(name, 1):
            raise InputError(f"{path}: has no {name}={index}; the last is {name}={sizes.get(name, 1) - 1}")
    axis_order = AxisOrder(sizes, axes.counter_indices)
    check_scan_limits(path, axis_order.shape, shape)
    return axis_order
