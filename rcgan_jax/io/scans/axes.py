"""Parsing of `--axes` and `data.axes`, which have the form [NAME:]AXIS,AXIS,..."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from rcgan_jax.errors import InputError

SCAN_AXES = ("slices", "coils", "height", "width")
DEPTH_AXIS = "depth"  # the second phase-encoding axis of 3-D k-space
COMPLEX_AXIS = "complex"  # of a real array: the real and the imaginary part
ARRAY_AXES = (*SCAN_AXES, DEPTH_AXIS, COMPLEX_AXIS)
COUNTERS = ("average", "contrast", "phase", "repetition", "set")  # as ISMRMRD names them
AXES_OPTION = "--axes (for train, --config.data.axes)"
_ITEM_PATTERN = re.compile(rf"{'|'.join(ARRAY_AXES)}|({'|'.join(COUNTERS)})=[0-9]{{1,9}}|average=mean")


@dataclass(frozen=True)
class AxesSpec:
    name: str = ""  # of the array or group, in a file that holds several
    order: tuple[str, ...] = ()  # of an array's axes, counters included; empty if only counters were given
    counter_indices: dict[str, int] = field(default_factory=dict)  # the one index to keep of each counter
    use_mean: bool = False  # whether to take the mean over "average"

    def select_name(self, path: Path, names: Collection[str], default_name: str) -> str:
        """Select the array or group that contains the scan."""
        if self.name in names:
            return self.name
        if self.name:
            raise InputError(f"{path}: holds no k-space named {self.name}, only {', '.join(names)}")
        if len(names) > 1 and default_name not in names:
            raise InputError(
                f"{path}: holds {', '.join(names)}; say which is the scan by beginning {AXES_OPTION} with its name "
                f"and a colon, such as {min(names)}:"
            )
        return default_name if default_name in names else min(names)

    def require_counter_index(self, path: Path, counter: str, count: int) -> None:
        """Raise InputError if the file has several images along `counter` and none is selected."""
        if count > 1 and counter not in self.counter_indices and not (self.use_mean and counter == "average"):
            example = "average=0, or average=mean for their mean" if counter == "average" else f"{counter}=0"
            raise InputError(f"{path}: holds {count} {counter}s; choose with {AXES_OPTION}, such as {example}")


def parse_axes(text: str) -> AxesSpec:
    name, _, listed = text.rpartition(":")
    items = ["".join(item.split()) for item in listed.lower().split(",")] if listed.strip() else []
    values = {axis: value for axis, _, value in (item.partition("=") for item in items)}
    has_order = not values.keys().isdisjoint(ARRAY_AXES)
    lacks_plane = has_order and not {"height", "width"} <= values.keys()
    if not all(map(_ITEM_PATTERN.fullmatch, items)) or len(values) < len(items) or lacks_plane:
        raise InputError(
            f"the axes are {text!r}; write them like kspace:slices,coils,height,width,contrast=0, each at most once. "
            f"An order needs height and width, and only {', '.join(COUNTERS)} take an index"
        )
    if {"slices", DEPTH_AXIS} <= values.keys():
        raise InputError(f"the axes are {text!r}; a scan has either slices or, if it is 3-D, {DEPTH_AXIS}")
    counter_indices = {axis: int(value) for axis, value in values.items() if value.isdigit()}
    return AxesSpec(name.strip(), tuple(values) if has_order else (), counter_indices, values.get("average") == "mean")
