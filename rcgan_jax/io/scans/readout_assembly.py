"""From readouts with ISMRMRD acquisition headers to k-space arrays and noise statistics."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import ismrmrd
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.reader import ScanShape
from rcgan_jax.io.scans.readout_selection import has_flags
from rcgan_jax.ops.fft import compute_centred_fft

logger = logging.getLogger(__name__)

RECORDS_PER_BLOCK = 256  # records that are read at once
MAX_NOISE_RECORDS = 256  # more would not improve the covariance

# From ascending record indices to an object array of their samples: flat, real and imaginary interleaved.
SampleLoader = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RecordGrid:
    """The k-space indices of some records."""

    records: np.ndarray
    shape: tuple[int, int, int, int]  # planes, coils, readout samples, lines
    planes: np.ndarray  # the slice, or in a 3-D scan the partition
    lines: np.ndarray
    first_samples: np.ndarray  # including discarded samples
    readout_crop: slice | None  # of a 3-D scan: the readout positions that become slices

    @property
    def scan_shape(self) -> ScanShape:
        planes, coils, samples, lines = self.shape
        return (
            self.shape if self.readout_crop is None else (len(range(samples)[self.readout_crop]), coils, planes, lines)
        )


def get_sample_range(headers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (start, stop) of the samples that are not discarded, after undoing readout reversal."""
    discards = headers["discard_pre"], headers["discard_post"]
    first, trailing_count = np.where(has_flags(headers, ismrmrd.ACQ_IS_REVERSE), discards[::-1], discards).astype(int)
    return first, headers["number_of_samples"] - trailing_count


def _iterate_readouts(
    path: Path, load_samples: SampleLoader, headers: np.ndarray, selected: np.ndarray
) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
    """Yield (indices into `selected`, first retained sample, values (records, coils, samples)) per batch.

    The records of a batch share a layout, and no batch contains a line twice.
    """
    headers = headers[selected]
    coils = int(headers["active_channels"][0])
    is_reversed = has_flags(headers, ismrmrd.ACQ_IS_REVERSE)
    layout_fields = headers["number_of_samples"], *get_sample_range(headers), is_reversed, headers["center_sample"]
    layouts = np.column_stack([*layout_fields, headers["idx"]["average"]])
    for block in np.split(np.arange(len(selected)), np.flatnonzero(np.diff(selected // RECORDS_PER_BLOCK)) + 1):
        stored = load_samples(selected[block])
        for layout in np.unique(layouts[block], axis=0):
            samples, first, stop, reverse = layout[:4].tolist()
            has_layout = (layouts[block] == layout).all(axis=1)
            if set(map(len, stored[has_layout])) != {2 * coils * samples}:
                raise InputError(f"{path}: some readouts do not hold the samples that their headers declare")
            values = np.concatenate(stored[has_layout], dtype=np.float32).view(np.complex64).reshape(-1, coils, samples)
            yield block[has_layout], first, (values[..., ::-1] if reverse else values)[..., first:stop]


def _assemble_slices(batches: Iterator[tuple[np.ndarray, int, np.ndarray]], grid: RecordGrid) -> np.ndarray:
    slices, coils, height, width = grid.shape
    # Readouts are written whole, which is several times faster. Then each slice is transposed in its own memory.
    lines = np.zeros((slices, width, coils, height), np.complex64)
    counts = np.zeros((slices, width, 1, height), np.uint16)
    for batch, top, values in batches:
        region = np.s_[grid.planes[batch], grid.lines[batch], :, top : top + values.shape[-1]]
        lines[region] += values
        counts[region] += 1
    kspace = lines.reshape(grid.shape)
    for index, count in enumerate(counts):
        mean = lines[index] / count.clip(1) if count.max() > 1 else lines[index].copy()
        kspace[index] = np.moveaxis(mean, 0, -1)
    return kspace


def _assemble_volume(batches: Iterator[tuple[np.ndarray, int, np.ndarray]], grid: RecordGrid) -> np.ndarray:
    """Each readout is transformed and cropped as it is read, so the oversampled volume is never in memory."""
    kspace = np.zeros(grid.scan_shape, np.complex64)
    counts = np.zeros(kspace.shape[2:], np.float32)
    for batch, top, values in batches:
        padded = np.pad(values, ((0, 0), (0, 0), (top, grid.shape[2] - top - values.shape[-1])))
        positions = compute_centred_fft(padded, -1, inverse=True)[..., grid.readout_crop]
        kspace[:, :, grid.planes[batch], grid.lines[batch]] += positions.T
        counts[grid.planes[batch], grid.lines[batch]] += 1
    if counts.max() > 1:
        kspace /= counts.clip(1)
    return kspace


def assemble_kspace(
    path: Path, load_samples: SampleLoader, headers: np.ndarray, grid: RecordGrid, whitening: np.ndarray | None
) -> np.ndarray:
    """Return k-space of `grid.scan_shape`, with the mean of repeated lines. Samples outside the grid are dropped."""

    def iterate_batches() -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        for batch, first, values in _iterate_readouts(path, load_samples, headers, grid.records):
            top = int(grid.first_samples[batch[0]]) + first
            yield batch, max(top, 0), values[..., max(-top, 0) : grid.shape[2] - top]

    kspace = (_assemble_slices if grid.readout_crop is None else _assemble_volume)(iterate_batches(), grid)
    if whitening is not None:
        for values in kspace:
            values[:] = np.tensordot(whitening, values, 1)
    return kspace


def compute_whitening_matrix(
    path: Path, load_samples: SampleLoader, headers: np.ndarray, coils: int
) -> np.ndarray | None:
    """The inverse square root of the noise covariance, scaled to keep the mean noise level and so the scan's units."""
    noise = has_flags(headers, ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    if not noise.any() or coils == 1:
        return None
    covariance = np.zeros((coils, coils), np.complex128)
    selected = np.flatnonzero(noise & (headers["active_channels"] == coils))[:MAX_NOISE_RECORDS]
    if len(selected):
        for _, _, values in _iterate_readouts(path, load_samples, headers, selected):
            samples = np.moveaxis(values, 1, 0).reshape(coils, -1).astype(np.complex128)
            covariance += samples @ samples.conj().T
    variances, eigenvectors = np.linalg.eigh(covariance if np.isfinite(covariance).all() else np.zeros_like(covariance))
    if variances[0] <= 1e-6 * variances[-1]:
        logger.warning("%s has a noise scan that does not cover all its coils, so they are not prewhitened.", path.name)
        return None
    return ((eigenvectors * np.sqrt(variances.mean() / variances)) @ eigenvectors.conj().T).astype(np.complex64)
