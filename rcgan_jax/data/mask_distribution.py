"""The masks that a run trains on: a distribution over a range of accelerations, or one fixed mask."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from numpy.random import Generator

from rcgan_jax.errors import InputError, get_option
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.ops.spatial import crop_or_pad_fft_centre
from rcgan_jax.physics import masks
from rcgan_jax.physics.fastmri_masks import sample_fastmri_mask

# Whole columns make accelerations discrete, so a drawn mask can miss the configured range by about this factor.
ACCELERATION_TOLERANCE = 1.1


def read_kspace_mask(path: Path, size: int) -> np.ndarray:
    """Read a mask (1 or size, size) from .npy or text: zeros and ones, or zero-based indices of sampled columns."""
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, mmap_mode="r")  # mapped, so an oversized header allocates nothing
        else:
            values = np.array(re.findall(r"[^][\s,;\"]+", re.sub(r"#.*", "", path.read_text("utf-8-sig"))), float)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"mask.file {path}: expected a .npy array or UTF-8 text of numbers ({error})") from error
    is_column_vector, values = values.shape == (size, 1), values.ravel()
    if values.any() and np.isin(values, (0, 1)).all() and values.size in (size, size**2):
        if is_column_vector:
            raise InputError(
                f"mask.file {path}: shape ({size}, 1) is ambiguous; store shape ({size},) to select columns, or "
                f"({size}, {size}) to select rows"
            )
        return values.reshape(-1, size) != 0
    if 0 < values.size == np.unique(values).size and np.isin(values, np.arange(size)).all():
        return masks.make_column_mask(values, size)
    raise InputError(
        f"mask.file {path}: expected {size} or {size}×{size} zeros and ones, or distinct column numbers from 0 to "
        f"{size - 1} (data.size is {size}); found {values.size} values that are neither"
    )


def _check_mask_centred(mask: np.ndarray, path: str) -> None:
    """Reject a mask that is inverted or not fftshifted."""
    if not mask[masks.make_central_block(mask.shape, 4)].any() and mask.mean() > 0.5:
        raise InputError(f"mask.file {path}: keeps most of k-space but not its centre; 1 must mean measured")
    if masks.is_in_fft_order(mask):
        raise InputError(f"mask.file {path}: is densest at its edges; fftshift it, so that zero frequency is central")


def _check_range(key: str, values: tuple[float, ...], lower_bound: float, upper_bound: float) -> None:
    if len(values) != 2 or not lower_bound < values[0] <= values[1] < upper_bound:
        raise InputError(f"{key} is {values}; it must be (lowest, highest), between {lower_bound} and {upper_bound}")


class MaskDistribution:
    def __init__(self, config: ConfigDict, size: int, fixed: np.ndarray | None = None) -> None:
        """`fixed` is the mask stored in a run, which takes precedence over `config.file`."""
        self.size, self.acs_fraction_range, self.warn_outside = size, config.centre, config.get("warn_outside", True)
        if fixed is None and config.file:
            fixed = read_kspace_mask(Path(config.file).expanduser(), size)
            _check_mask_centred(fixed, config.file)
        elif fixed is None and tuple(config.patterns) == ("paper",):
            fixed = crop_or_pad_fft_centre(masks.make_column_mask(masks.PAPER_COLUMNS, masks.PAPER_WIDTH), (1, size))
        self.fixed_mask = fixed
        if fixed is None:
            _check_range("mask.acceleration", config.acceleration, 1, math.inf)
            _check_range("mask.centre", config.centre, 0, 1)
            self.patterns = [get_option("mask.patterns", name, masks.PATTERNS) for name in config.patterns]
            self.two_dimensional = config.two_dimensional
            low, high = config.acceleration
            self.acceleration_edges = np.geomspace(low, high, config.ranges + 1 if high > low else 2)
        else:
            self.two_dimensional = len(fixed) > 1
            self.acceleration_edges = np.full(2, 1 / fixed.mean())
        ranges = itertools.pairwise(self.acceleration_edges)
        self.group_labels = tuple(f"R {low:.1f}–{high:.1f}" if low < high else f"R {low:.1f}" for low, high in ranges)

    def sample_mask(self, rng: Generator, row_count: int, acquired: np.ndarray, group: int | None = None) -> np.ndarray:
        """Sample a mask (1 or row_count, W) from the full acceleration range, or from that of `group`."""
        shape = (row_count if self.two_dimensional else 1, len(acquired))
        if self.fixed_mask is not None:
            return crop_or_pad_fft_centre(self.fixed_mask, shape)
        low, high = self.acceleration_edges[[0, -1] if group is None else [group, group + 1]]
        target, centre = low * (high / low) ** rng.random(), round(rng.uniform(*self.acs_fraction_range) * shape[1])
        return self.patterns[rng.integers(len(self.patterns))](rng, shape, acquired, target, centre)

    def sample_typical_mask(
        self, rng: Generator, row_count: int, acquired: np.ndarray, acceleration: float | None = None
    ) -> np.ndarray:
        """Sample the first pattern at `acceleration`, by default the geometric mean of the range."""
        if acceleration is not None and not 1 < acceleration <= len(acquired):
            raise InputError(f"the acceleration is {acceleration}; it must be above 1 and at most the scan's width")
        if self.fixed_mask is not None:
            if acceleration is not None:
                raise InputError("this run has one fixed mask, so its acceleration cannot be chosen")
            return self.sample_mask(rng, row_count, acquired)
        shape = (row_count if self.two_dimensional else 1, len(acquired))
        target = acceleration or math.sqrt(self.acceleration_edges[0] * self.acceleration_edges[-1])
        return self.patterns[0](rng, shape, acquired, target, round(np.mean(self.acs_fraction_range) * shape[1]))

    def sample_scan_mask(self, rng: Generator, scan: Scan, acceleration: float | str | None) -> np.ndarray:
        """Sample one mask for all slices of `scan`. A text `acceleration` names a fastMRI protocol."""
        if isinstance(acceleration, str):
            return sample_fastmri_mask(acceleration, len(scan.acquired), scan.path.name)
        return self.sample_typical_mask(rng, scan.row_count, scan.acquired, acceleration)

    def get_calibration_mask(self) -> np.ndarray:
        """The points (1 or size, size) that every training mask holds."""
        if self.fixed_mask is not None:
            return self.fixed_mask
        shape = (self.size if self.two_dimensional else 1, self.size)
        return masks.make_central_block(shape, max(round(self.acs_fraction_range[0] * self.size), 1))

    def get_group_index(self, mask: np.ndarray, acquired: np.ndarray) -> int:
        return int(np.digitize(masks.compute_acceleration(mask, acquired), self.acceleration_edges[1:-1]))

    def find_mismatches(self, mask: np.ndarray, acquired: np.ndarray) -> list[str]:
        """Describe each way in which `mask` is outside the training distribution."""
        mismatches, fixed = [], self.fixed_mask
        acceleration, (low, high) = masks.compute_acceleration(mask, acquired), self.acceleration_edges[[0, -1]]
        if not low / ACCELERATION_TOLERANCE <= acceleration <= high * ACCELERATION_TOLERANCE:
            mismatches.append(f"acceleration {acceleration:.1f}, not {low:.1f} to {high:.1f}")
        if (len(mask) > 1) != self.two_dimensional:
            mismatches.append("a 2-D mask, not columns" if len(mask) > 1 else "a column mask, not a 2-D one")
        elif fixed is not None and (crop_or_pad_fft_centre(fixed, mask.shape) != mask)[:, acquired].any():
            mismatches.append("another mask than the run's fixed one")
        has_centre = mask[masks.make_central_block(mask.shape, 4)].all()
        return (mismatches if self.warn_outside else []) + ([] if has_centre else ["no fully sampled centre"])
