"""GRAPPA (Griswold et al., MRM 2002): the centre of k-space from its neighbours and a separate calibration scan.

The kernels depend on the coils alone, so the calibration scan may have any contrast, scale and resolution.
"""

from typing import Any

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.ops.fft import compute_centred_fft
from rcgan_jax.ops.spatial import crop_or_pad_fft_centre
from rcgan_jax.physics.masks import make_central_block

MAX_FILLED_SIZE = 24  # lines per axis: as many as the sensitivity maps are estimated from
SUFFICIENT_ACS_SIZE = 12  # a measured centre of this size is not extended
MIN_ACS_SIZE = 3  # the kernel from which sensitivity maps are estimated
READOUT_RADIUS = 2
MAX_SOURCE_COUNT = 12  # points per kernel
MIN_CHECKED_POINTS = 32
SIMULATED_CALIBRATION_SIZE = 48
RIDGE = 1e-3  # of the mean source power
MAX_RESIDUAL = 0.4  # the relative error of a kernel, above which it is not used


def has_sampled_centre(masks: np.ndarray) -> np.ndarray:
    """Whether each of `masks` (..., 1 or H, W) has any autocalibration region."""
    return masks[..., make_central_block(masks.shape[-2:], MIN_ACS_SIZE)].min(axis=-1)


def _gather_points(kspace: np.ndarray, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The values (points, offsets, coils) of `kspace` (coils, H, W) around `points` (n, 2); zero outside the grid."""
    indices = points[:, None] + offsets
    clipped = indices.clip(0, np.array(kspace.shape[1:]) - 1)
    return np.moveaxis(kspace[:, clipped[..., 0], clipped[..., 1]] * (indices == clipped).all(axis=-1), 0, -1)


def _gather_equations(kspace: np.ndarray, is_target: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sources (n, offsets × coils) and values (n, coils) of the `is_target` points whose sources are non-zero."""
    points = np.argwhere(is_target)
    points = points[_gather_points((kspace != 0).max(axis=0, keepdims=True), points, offsets).all(axis=(1, 2))]
    sources = _gather_points(kspace, points, offsets).reshape(len(points), len(offsets) * len(kspace))
    return sources.astype(np.complex128), kspace[:, *points.T].T.astype(np.complex128)


def _compute_residual(kernel: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> float:
    return float(np.linalg.norm(sources @ kernel - targets) / np.linalg.norm(targets))


def _fit_kernel(calibration: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights (offsets × coils, coils) that predict a point from those at `offsets`, and their relative error."""
    sources, targets = _gather_equations(calibration, (calibration != 0).max(axis=0), offsets)
    if not 0 < 2 * len(offsets) <= len(targets):
        return np.zeros(0), np.inf
    # Equalising the equations keeps the few points at the peak, which the contrast determines, from dominating.
    weights = np.linalg.norm(sources, axis=1, keepdims=True) ** -0.5
    gram = (weights * sources).conj().T @ (weights * sources)
    gram += RIDGE * gram.trace().real / len(gram) * np.eye(len(gram))
    kernel = np.linalg.solve(gram, (weights**2 * sources).conj().T @ targets)
    return kernel, _compute_residual(kernel, sources, targets)


def _find_largest_gap(flags: np.ndarray) -> int:
    """The longest run of False in the central part of `flags`."""
    indices = np.flatnonzero(flags)
    is_central = np.abs(indices[1:] + indices[:-1] - len(flags)) <= MAX_FILLED_SIZE
    return int(np.diff(indices)[is_central].max(initial=1)) - 1


def fill_centre(kspace: np.ndarray, mask: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Fill the centre of `kspace` (coils, H, W) in place, and return the filled points' relative errors.

    `calibration` (coils, h, w) has the same coils and field of view, and is zero where it was not measured.
    The errors have the shape of `mask` (1 or H, W). They are 0 at other points, as where no kernel is accurate.
    """
    if mask[make_central_block(mask.shape, SUFFICIENT_ACS_SIZE)].all():
        return np.zeros(mask.shape, np.float32)
    rows, columns = np.broadcast_to(mask, kspace.shape[1:]).max(axis=1), mask.max(axis=0)
    has_full_readouts = bool((mask == rows[:, None] & columns).all()) and not _find_largest_gap(rows)
    size = min(int(calibration.any(axis=(0, 1)).sum()), MAX_FILLED_SIZE)
    region = make_central_block((1 if has_full_readouts else len(rows), len(columns)), size)
    if has_full_readouts:
        # One kernel serves a whole column.
        pattern, radii = columns[None], (READOUT_RADIUS, max(_find_largest_gap(columns), 1))
    else:
        pattern, radii = mask, (max(_find_largest_gap(rows), 2), max(_find_largest_gap(columns), 2))
    offsets = np.argwhere(np.ones(2 * np.array(radii) + 1)) - radii
    offsets = offsets[np.argsort(np.hypot(*offsets.T), kind="stable")]
    targets = np.argwhere(region & ~pattern)
    neighbours = _gather_points(pattern[None], targets, offsets * (not has_full_readouts, 1))[..., 0]
    errors, fits = np.zeros(pattern.shape, np.float32), []
    is_measured = region & mask & kspace.any(axis=0)
    for neighbourhood in np.unique(neighbours, axis=0):
        sources = offsets[neighbourhood][:MAX_SOURCE_COUNT]
        kernel, error = _fit_kernel(calibration, sources)
        if not error <= MAX_RESIDUAL:
            continue
        group = np.zeros_like(pattern)
        group[*targets[(neighbours == neighbourhood).all(axis=1)].T] = True
        points = np.argwhere(group & rows[:, None] if has_full_readouts else group)
        kspace[:, *points.T] = (_gather_points(kspace, points, sources).reshape(len(points), -1) @ kernel).T
        fits.append((group, sources, kernel, error))
    for group, sources, kernel, error in fits:
        # Predicting the measured points back from the filled ones also shows the error of changing the contrast.
        equations = _gather_equations(kspace, is_measured, sources)
        errors[group] = _compute_residual(kernel, *equations) if len(equations[1]) >= MIN_CHECKED_POINTS else error
    is_rejected = errors > MAX_RESIDUAL  # as for a calibration scan whose coils or axes are in another order
    np.copyto(kspace, 0, where=is_rejected)
    errors[is_rejected] = 0
    return errors * mask.any(axis=1, keepdims=True) if has_full_readouts else errors


def _simulate_calibration(maps: np.ndarray) -> np.ndarray:
    """The central k-space of a white-noise object, as `maps` (batch, H, W, coils) would measure it."""
    images = maps * np.exp(2j * np.pi * np.random.default_rng(0).random((*maps.shape[1:3], 1)))
    size = [min(side, SIMULATED_CALIBRATION_SIZE) for side in maps.shape[1:3]]
    return crop_or_pad_fft_centre(compute_centred_fft(compute_centred_fft(images, 1), 2), size, 1)


def fill_batch_centres(kspace: np.ndarray, mask: np.ndarray, calibration: Any, maps: Any) -> tuple[np.ndarray, ...]:
    """Return a filled copy of `kspace` (batch, H, W, coils), and its masks, from `calibration` or `maps`."""
    if calibration is not None and maps is not None:
        raise InputError("pass either calibration or sensitivity_maps, not both")
    if maps is not None and np.shape(maps) != kspace.shape:
        raise InputError(f"sensitivity_maps has shape {np.shape(maps)}; expected that of kspace, {kspace.shape}")
    calibration = np.asarray(calibration) if maps is None else _simulate_calibration(np.asarray(maps))
    if calibration.ndim != 4 or calibration.shape[::3] != kspace.shape[::3]:
        raise InputError(f"calibration has shape {calibration.shape}; expected the batch and coils of {kspace.shape}")
    masks = np.broadcast_to(mask, (len(kspace), *mask.shape[1:]))
    planes = np.moveaxis(np.where(masks[..., None], kspace, 0), -1, 1)
    masks = masks | (np.stack(list(map(fill_centre, planes, masks, np.moveaxis(calibration, -1, 1)))) > 0)
    if not has_sampled_centre(masks).all():
        name = "calibration" if maps is None else "sensitivity_maps"
        raise InputError(
            f"{name} cannot predict the centre of k-space: the coils differ, or are too few for the mask's gaps"
        )
    return np.moveaxis(planes, 1, -1), masks
