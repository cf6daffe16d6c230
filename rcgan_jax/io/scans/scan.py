"""A Cartesian scan in memory, independent of its file format: k-space, sampling, padding and coil images."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.ops.fft import compute_centred_fft
from rcgan_jax.ops.spatial import get_centre_slices

# For a subset of slices, the peak is computed over the subset and this many of the brightest other slices.
PEAK_CANDIDATE_COUNT = 8


@dataclass(frozen=True)
class Scan:
    path: Path
    kspace: np.ndarray  # (slices, coils, H, W)
    target_size: tuple[int, int]  # the image size that the scan is meant to give
    acquired: np.ndarray  # (W,): False on padding, whose zeros are known
    is_fully_sampled: bool
    masks: np.ndarray | None  # (slices, 1 or H, W): the scan's own sampling, unless it is full
    spacing: tuple[float, float, float] | None = None  # of slices, rows and columns, in millimetres
    affine: np.ndarray | None = None  # (4, 4): from an output's (column, row, slice) to RAS+ millimetres
    imputed: np.ndarray | None = None  # the points of `masks` that are computed or padded, and not measured
    imputation_errors: np.ndarray | None = None  # in the shape of `masks`: the relative error of computed points, or 0
    symmetric_echo_fraction: float = 1  # of a 3-D scan's readout: the central part that is measured on both sides
    column_limits: tuple[int, int] | None = None  # (start, stop) of the columns that a header declares as encoded

    def __len__(self) -> int:
        return len(self.kspace)

    @property
    def row_count(self) -> int:
        """The height to work at. Cropping the readout would mix the rows of a 2-D mask."""
        return self.target_size[0] if self.masks is None or self.masks.shape[1] == 1 else self.kspace.shape[2]

    def compute_coil_images(self, index: int, row_count: int) -> np.ndarray:
        """One slice as (rows, W, coils), cropped along the readout alone."""
        hybrid = compute_centred_fft(self.kspace[index], -2, inverse=True)
        (row_span,) = get_centre_slices(hybrid.shape[1:2], (row_count,))
        return np.moveaxis(compute_centred_fft(hybrid[:, row_span], -1, inverse=True), 0, -1)

    def compute_ground_truth(self, row_count: int, indices: Sequence[int] | None = None) -> tuple[np.ndarray, float]:
        if not self.is_fully_sampled:
            raise InputError(f"{self.path}: is undersampled, so it cannot serve as the truth")
        return self.compute_zero_filled(row_count, indices)

    def compute_zero_filled(self, row_count: int, indices: Sequence[int] | None = None) -> tuple[np.ndarray, float]:
        """Return coil images (slices, row_count, W, coils) divided by the target volume's peak, and that peak."""
        indices = range(len(self)) if indices is None else indices
        images = np.empty((len(indices), row_count, self.kspace.shape[3], self.kspace.shape[1]), self.kspace.dtype)
        for position, index in enumerate(indices):
            images[position] = self.compute_coil_images(index, row_count)
        others = (self.compute_coil_images(index, row_count) for index in self._find_peak_candidates(indices))
        centre = get_centre_slices(images.shape[1:3], self.target_size)
        crops = (image[centre].astype(np.complex128) for image in itertools.chain(images, others))
        peak = max(float(np.linalg.norm(crop, axis=-1).max()) for crop in crops)
        if not peak:
            raise InputError(f"{self.path}: every slice is blank, so it can neither train nor be scored")
        images /= peak
        return images, peak

    def _find_peak_candidates(self, indices: Sequence[int]) -> list[int]:
        """Rank the other slices by central k-space magnitude, which needs no FFT."""
        sides = self.kspace.shape[2:]
        rows, columns = get_centre_slices(sides, tuple(min(side, 32) for side in sides))
        others = sorted(set(range(len(self))) - set(indices))
        others.sort(key=lambda index: -np.abs(self.kspace[index, :, rows, columns]).sum(dtype=float))
        return others[:PEAK_CANDIDATE_COUNT]
