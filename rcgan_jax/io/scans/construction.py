"""From a file's k-space and metadata to a checked, centred `Scan`. Every k-space format goes through `make_scan`."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from rcgan_jax.io.scans import sampling_pattern
from rcgan_jax.io.scans.geometry import AxisEncoding, Geometry
from rcgan_jax.io.scans.kspace_checks import check_kspace, find_centre
from rcgan_jax.io.scans.reader import check_scan_limits
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.physics.grappa import fill_centre, has_sampled_centre
from rcgan_jax.physics.masks import compute_symmetry_tolerance, fill_symmetric_span

logger = logging.getLogger(__name__)

MAX_RELIABLE_ERROR = 0.2  # relative, of the lines that GRAPPA fills: beyond it the samples understate the error


def _plan_translation(flags: np.ndarray, centre: int, encoding: AxisEncoding) -> tuple[int, int]:
    """The (size, shift) of the smallest grid that has `centre` at size // 2, and loses no line of `flags`."""
    size = len(flags)
    declared = flags | sampling_pattern.make_range_flags(size, encoding.limits or (0, 0))
    first, last = np.flatnonzero(declared)[[0, -1]].tolist()
    required_size = max(2 * (centre - first), 2 * (last - centre) + 1)
    if required_size <= size:
        return size, size // 2 - centre
    if abs(centre - size // 2) <= compute_symmetry_tolerance(size) or not first <= centre <= last:
        return size, 0
    return required_size + required_size % 2, (required_size + 1) // 2 - centre


def _translate_axis(array: np.ndarray, axis: int, size: int, shift: int) -> np.ndarray:
    result = np.zeros((*array.shape[:axis], size, *array.shape[axis:][1:]), array.dtype)
    start, stop = max(-shift, 0), min(array.shape[axis], size - shift)
    np.moveaxis(result, axis, 0)[start + shift : stop + shift] = np.moveaxis(array, axis, 0)[start:stop]
    return result


def _centre_kspace(
    path: Path, kspace: np.ndarray, measured: np.ndarray, peaks: list[int | None], geometry: Geometry
) -> tuple[np.ndarray, np.ndarray, list[AxisEncoding]]:
    """Move `kspace`, `measured` and the encodings of both axes to a grid that is centred on zero frequency."""
    centred_encodings = []
    for axis, (peak, encoding) in enumerate(zip(peaks, (geometry.rows, geometry.columns), strict=True)):
        flags = measured.max(axis=(0, 2 - axis))
        size, shift = _plan_translation(flags, find_centre(path, axis, peak, flags, encoding), encoding)
        if shift or size > len(flags):
            slices, coils, height, width = kspace.shape
            check_scan_limits(path, (slices, coils, height, size) if axis else (slices, coils, size, width))
            kspace, measured = (_translate_axis(array, axis - 2, size, shift) for array in (kspace, measured))
        limits = encoding.limits and (encoding.limits[0] + shift, encoding.limits[1] + shift)
        centred_encodings.append(replace(encoding, limits=limits))
    return kspace, measured, centred_encodings


def _fill_centres(path: Path, kspace: np.ndarray, masks: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Fill the centre of each slice from `calibration`, and return the filled points' relative errors."""
    errors = np.stack([fill_centre(*arrays) for arrays in zip(kspace, masks, calibration, strict=True)])
    has_failed = ~has_sampled_centre(masks | (errors > 0)) | (errors.max(axis=(1, 2)) > MAX_RELIABLE_ERROR)
    if failure_count := np.count_nonzero(has_failed & sampling_pattern.find_signal_slices(kspace)):
        message = "%s: its separate calibration scan cannot predict the centre of k-space well in %d of %d slices."
        logger.warning(message, path.name, failure_count, len(masks))
    return errors


def _find_padded_rows(masks: np.ndarray, rows: AxisEncoding) -> np.ndarray:
    """The rows (1 or H,) of `masks` that a header declares as padding."""
    if not rows.limits or masks.shape[1] == 1:
        return np.zeros(masks.shape[1], bool)
    return ~fill_symmetric_span(masks.any(axis=(0, 2)) | sampling_pattern.make_range_flags(masks.shape[1], rows.limits))


def _attach_geometry(scan: Scan, geometry: Geometry) -> Scan:
    size = scan.kspace.shape[2:]
    (height, row_spacing), (width, column_spacing) = map(
        AxisEncoding.compute_output_grid, (geometry.rows, geometry.columns), size
    )
    height, width = map(min, geometry.target_size or (height, width), size)
    scan, stack = replace(scan, target_size=(height, width)), geometry.stack
    spacing = float(np.linalg.norm(stack.step)) if stack else geometry.slice_spacing, row_spacing, column_spacing
    if min(spacing) <= 0:
        return scan
    affine = stack.compute_affine(size, scan.target_size, spacing[1:]) if stack else None
    return replace(scan, spacing=spacing, affine=affine)


def make_scan(
    path: Path,
    kspace: np.ndarray,
    geometry: Geometry,
    stored_mask: np.ndarray | None = None,
    calibration: np.ndarray | None = None,
) -> Scan:
    """Infer the sampling pattern from the non-zero data, intersected with `stored_mask` if given.

    `kspace` is modified in place. `calibration` is a separate scan (slices, coils, h, w) of the same field of view.
    """
    stored = None if stored_mask is None else sampling_pattern.align_stored_mask(path, stored_mask, kspace)
    is_used = np.ones((len(kspace), 1, 1), bool) if stored is None else stored
    measured = sampling_pattern.find_measured_points(path, kspace, is_used)
    peaks = check_kspace(path, kspace, is_used)
    kspace, measured, (rows, columns) = _centre_kspace(path, kspace, measured, peaks, geometry)
    masks = sampling_pattern.infer_masks(measured)
    acquired = sampling_pattern.find_acquired_columns(measured, masks, columns.limits, stored)
    is_fully_sampled = bool(masks[..., acquired].all())
    masks = masks if stored is None else masks & stored
    scan = Scan(path, kspace, (0, 0), acquired, is_fully_sampled, None, column_limits=columns.limits)
    if not masks[..., acquired].all():
        is_padded = _find_padded_rows(masks, rows)
        known = masks | is_padded[:, None]
        if stored is None:
            known |= sampling_pattern.find_empty_corners(masks.max(axis=0), ~is_padded, acquired)
        if calibration is not None:
            errors = _fill_centres(path, kspace, masks, calibration)
            scan, known = replace(scan, imputation_errors=errors), known | (errors > 0)
        scan = replace(scan, masks=known, imputed=known & ~masks if (known != masks).any() else None)
    return _attach_geometry(scan, geometry)
