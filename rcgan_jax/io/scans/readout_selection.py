"""Which readouts of a raw file form the image, and which a separate calibration scan."""

import logging
from pathlib import Path

import ismrmrd
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import COUNTERS, AxesSpec
from rcgan_jax.io.scans.header import IsmrmrdHeader
from rcgan_jax.io.scans.reader import NotAScanError

logger = logging.getLogger(__name__)

NON_IMAGING_FLAGS = (
    ismrmrd.ACQ_IS_NOISE_MEASUREMENT,
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)


def has_flags(headers: np.ndarray, *flags: int) -> np.ndarray:
    return headers["flags"] & np.uint64(sum(1 << (flag - 1) for flag in flags)) != 0


def _compute_line_keys(counters: np.ndarray, *extra_names: str) -> np.ndarray:
    """One integer per record, which is equal for the same line of the same slice."""
    keys = np.zeros(len(counters), np.uint64)
    for name in ("slice", "kspace_encode_step_2", "kspace_encode_step_1", *extra_names):
        keys = keys << np.uint64(16) | counters[name]
    return keys


def _select_separate_calibration(
    path: Path, headers: np.ndarray, header: IsmrmrdHeader, image: np.ndarray, calibration: np.ndarray
) -> np.ndarray:
    """Return the indices of the `calibration` records that can calibrate the `image` records, each line once."""
    if not calibration.any():
        return np.flatnonzero(calibration)
    counters, spaces, coil_counts = headers["idx"], headers["encoding_space_ref"], headers["active_channels"]
    space = int(spaces[calibration].min())
    calibration = calibration & (spaces == space) & (coil_counts == coil_counts[image][0])
    if not (calibration.any() and header.has_uniform_fov(space)):
        logger.warning("%s has a calibration scan of other coils or another field of view. It is not used.", path.name)
        return np.zeros(0, int)
    if not space:
        lines = _compute_line_keys(counters)
        is_dual_purpose = has_flags(headers, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
        calibration |= image & is_dual_purpose & ~np.isin(lines, lines[calibration])
    candidates = np.flatnonzero(calibration)
    _, first_indices = np.unique(_compute_line_keys(counters[candidates], "average"), return_index=True)
    return np.sort(candidates[first_indices])


def select_records(
    path: Path, headers: np.ndarray, header: IsmrmrdHeader, axes: AxesSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the records that form one image of each slice, and of its separate calibration scan."""
    counters, spaces = headers["idx"], headers["encoding_space_ref"]
    is_usable = ~has_flags(headers, *NON_IMAGING_FLAGS)
    is_dual_purpose = has_flags(headers, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    calibration = is_usable & has_flags(headers, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION) & ~is_dual_purpose
    is_imaging = is_usable & ~calibration
    image = is_imaging.copy()
    if not image.any():
        raise NotAScanError(f"{path}: holds no readouts of an image, only noise or calibration")
    if spaces[image].any():
        raise InputError(f"{path}: has readouts in a second encoding space, and only the first can be read")
    is_same_image = spaces == 0
    for name in COUNTERS:
        present = np.unique(counters[name][is_imaging]).tolist()
        axes.require_counter_index(path, name, len(present))
        index = axes.counter_indices.get(name)
        if index is not None and index not in present:
            raise InputError(f"{path}: has no {name}={index}; it has {present[0]} to {present[-1]}")
        is_selected = np.isin(counters[name], present if index is None else index)
        image &= is_selected
        is_same_image &= is_selected
        if calibration.any():  # one calibration scan may serve all repetitions and contrasts
            has_own = (calibration & is_selected).any()
            calibration &= is_selected if has_own else counters[name] == counters[name][calibration].min()
    if not image.any():
        raise InputError(f"{path}: has no readouts with all of {axes.counter_indices}")
    calibration &= np.isin(counters["slice"], counters["slice"][image])
    # Calibration lines are data where the imaging sequence measured them. A separate scan has another contrast.
    lines = _compute_line_keys(counters)
    repeated = calibration & np.isin(lines, lines[image])
    mode = header.get_text("encoding/parallelImaging/calibrationMode").lower()
    is_embedded = mode in ("embedded", "interleaved") or not (mode or repeated.any())
    if is_embedded and is_same_image[calibration].all():
        image |= calibration & ~repeated
        calibration[:] = False
    if len(np.unique(_compute_line_keys(counters[image], "average"))) < image.sum():
        raise InputError(f"{path}: measures some lines twice, and no counter that can be chosen tells the two apart")
    return np.flatnonzero(image), _select_separate_calibration(path, headers, header, image, calibration)
