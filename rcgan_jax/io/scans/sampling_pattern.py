"""Which points of k-space were measured, which are unmeasured, and which are zero padding."""

import logging
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.physics.masks import fill_span, fill_symmetric_span, make_central_block, reduce_to_column_mask

logger = logging.getLogger(__name__)

HEADER_COLUMN_TOLERANCE = 2  # a header's limits can be this many columns off
ROUNDING_LEVEL = 1e-6  # of a slice's peak: float32 transforms leave about 1e-7
MIN_COVERAGE = 0.99  # a fully sampled region can hold isolated zeros
SIGNAL_SLICE_LEVEL = 0.25
MIN_EXPECTED_CORNER_POINTS = 30  # with fewer, a random mask could miss the corners by chance


def find_nonzero_points(magnitude: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """The points whose `magnitude`, the maximum over coils, exceeds the rounding error of those in `mask`."""
    threshold = ROUNDING_LEVEL * float((magnitude * mask).max())
    is_signal = magnitude > threshold
    # Rounding error is far below all data, whereas a noiseless simulation decays through the threshold.
    has_gap = np.count_nonzero(is_signal & (magnitude < 4 * threshold)) < 0.01 * is_signal.sum()
    return is_signal if has_gap and is_signal.mean() < MIN_COVERAGE else magnitude > 0


def find_measured_points(path: Path, kspace: np.ndarray, stored_masks: np.ndarray) -> np.ndarray:
    """Return the points (slices, H, W) that hold data, and set the rounding error at the others to zero."""
    measured = np.empty((len(kspace), *kspace.shape[2:]), bool)
    for index, values in enumerate(kspace):
        if not np.isfinite(values).all():
            raise InputError(f"{path}: k-space holds NaN or infinite values, first in slice {index}")
        measured[index] = find_nonzero_points(np.abs(values).max(axis=0), stored_masks[index])
        np.copyto(values, 0, where=~measured[index])
    if (is_blank := ~measured.any(axis=(1, 2))).any():
        message = "%s holds only zeros in %d of %d slices, first in slice %d. Check that the file is complete."
        logger.warning(message, path.name, is_blank.sum(), len(kspace), is_blank.argmax())
        measured[is_blank] = measured.any(axis=0) | is_blank.all()  # a blank slice says nothing about the sampling
    return measured


def find_signal_slices(kspace: np.ndarray) -> np.ndarray:
    """Which slices of `kspace` (slices, coils, H, W) have a peak comparable with the scan's."""
    peaks = np.array([np.abs(values).max() for values in kspace])
    return peaks > SIGNAL_SLICE_LEVEL * peaks.max()


def _compute_radii(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float]:
    """The radii (rows.sum(), columns.sum()) that are 1 on the inscribed ellipse, and their rounding tolerance."""
    radius = np.hypot(np.linspace(-1, 1, rows.sum())[:, None], np.linspace(-1, 1, columns.sum()))
    return radius, 3 / min(radius.shape)


def find_empty_corners(mask: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The corners around the ellipse in `rows` and `columns`, if `mask` (H, W) samples its rim and nothing beyond."""
    corners, box = np.zeros_like(mask), np.ix_(rows, columns)
    radius, margin = _compute_radii(rows, columns)
    rim, outside = mask[box][(radius > 0.9) & (radius <= 1)], mask[box][radius > 1 + margin]
    if not outside.any() and rim.sum() * outside.size >= MIN_EXPECTED_CORNER_POINTS * max(rim.size, 1):
        corners[box] = radius > radius[mask[box]].max(initial=1)
    return corners


def _is_full_ellipse(measured: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether `measured` fills the ellipse inscribed in `rows` and `columns`, and leaves the corners empty."""
    (radius, margin), box = _compute_radii(rows, columns), measured[:, rows][..., columns]
    inside, corners = box[:, radius < 1 - margin], box[:, radius > 1 + margin]
    return bool(inside.size and corners.size and inside.mean() >= MIN_COVERAGE and not corners.any())


def infer_masks(measured: np.ndarray) -> np.ndarray:
    """The masks (slices, 1 or H, W) of `measured`. Padded rows and the corners of a full ellipse count as measured."""
    rows, columns = measured.max(axis=(0, 2)), measured.max(axis=(0, 1))
    spans = fill_symmetric_span(rows), fill_symmetric_span(columns)
    if (spans[0] == rows).all() and (spans[1] == columns).all() and _is_full_ellipse(measured, *spans):
        return np.broadcast_to(columns, (len(measured), 1, len(columns)))
    masks = reduce_to_column_mask(measured)
    readouts = measured.any(axis=1, keepdims=True)
    if masks.shape[1] > 1 and measured.sum() >= MIN_COVERAGE * readouts.sum() * fill_span(rows).sum():
        return readouts & (rows | ~spans[0])[:, None]  # an asymmetric echo
    return masks


def make_range_flags(size: int, limits: tuple[int, int]) -> np.ndarray:
    return (np.arange(size) >= limits[0]) & (np.arange(size) < limits[1])


def find_acquired_columns(
    measured: np.ndarray, masks: np.ndarray, limits: tuple[int, int] | None, stored: np.ndarray | None
) -> np.ndarray:
    """The columns (W,) that are not symmetric zero padding, from `infer_masks(measured)` and a header's `limits`."""
    columns = masks.max(axis=(0, 1))
    span, width = fill_span(columns), len(columns)
    is_contiguous = np.array_equal(span, columns)
    if limits is not None:
        declared = span | make_range_flags(width, limits)
        is_confirmed = is_contiguous and declared.sum() - span.sum() <= HEADER_COLUMN_TOLERANCE
        return fill_symmetric_span(span if is_confirmed else declared)
    has_full_readouts = (masks == masks.any(axis=1, keepdims=True) & masks.any(axis=2, keepdims=True)).all()
    if stored is not None:
        # Empty columns that the stored mask marks as measured are padding. Those that it omits are unmeasured.
        marked, (first, last) = np.flatnonzero(stored.any(axis=(0, 1))), np.flatnonzero(span)[[0, -1]]
        before, after = marked[marked < first], marked[marked > last]
        if len(before) and len(after):
            return fill_symmetric_span(span if is_contiguous else make_range_flags(width, (before[-1] + 1, after[0])))
        if not (measured & ~stored).any():
            return np.ones(width, bool)
    return fill_symmetric_span(span) if is_contiguous and has_full_readouts else np.ones(width, bool)


def align_stored_mask(path: Path, mask: np.ndarray, kspace: np.ndarray) -> np.ndarray:
    """Return a file's `mask` as boolean (slices, 1 or H, W). The zeros of `kspace` resolve an ambiguous shape."""
    if not np.all(np.real(mask) >= 0):
        raise InputError(f"{path}: its mask holds negative or NaN values; 0 must mean unmeasured")
    measured = np.stack([(values != 0).any(axis=0) for values in kspace])
    slice_count, height, width = measured.shape
    sizes = tuple(size for size in mask.shape if size != 1)
    shapes = [(count, *plane) for count in (1, slice_count) for plane in ((height, width), (1, width), (height, 1))]
    # (H, 1) selects rows, but fastMRI's transforms give a column mask the shape (1, W, 1).
    if mask.shape == (height, 1):
        shapes.insert(0, (1, height, 1))
    candidates = [(mask != 0).reshape(shape) for shape in shapes if tuple(n for n in shape if n != 1) == sizes]
    if not candidates:
        raise InputError(f"{path}: its mask of shape {mask.shape} does not fit k-space of {height}×{width}")
    stored = min(candidates, key=lambda candidate: np.count_nonzero(candidate & ~measured))
    if measured.any() and not (stored & measured).any() or not stored.any():
        raise InputError(f"{path}: its mask keeps none of the measured points; 1 must mean measured")
    stored = np.broadcast_to(stored, (slice_count, stored.shape[1], width))
    stored = stored[:, :1] if (stored == stored[:, :1]).all() else stored
    centre = make_central_block(stored.shape[1:], 4)
    if not stored[:, centre].all() and (measured | ~centre).all() and width >= 16:
        if np.fft.fftshift(stored, (1, 2))[:, make_central_block(stored.shape[1:], 6)].all() and stored.mean() < 0.6:
            raise InputError(f"{path}: its mask is fully sampled at the edge, and not at the centre; apply fftshift")
        if not stored[:, centre].any() and stored.mean() > 0.5:
            raise InputError(f"{path}: its mask omits the measured centre of k-space; 1 must mean measured")
    return stored
