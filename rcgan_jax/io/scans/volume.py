"""3-D scans, which an inverse FFT along the readout turns into independent 2-D planes."""

import logging
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AXES_OPTION, DEPTH_AXIS
from rcgan_jax.io.scans.axis_order import AxisOrder
from rcgan_jax.io.scans.sampling_pattern import find_nonzero_points
from rcgan_jax.ops.fft import compute_centred_fft
from rcgan_jax.physics.masks import compute_symmetry_tolerance, fill_span

logger = logging.getLogger(__name__)

MAX_GAP_FRACTION = 0.05  # of the samples between the first and the last of each readout


def measure_echo_symmetry(path: Path, is_measured: np.ndarray, centre: int) -> float:
    """The fraction of the readout (n,) that is measured on both sides of `centre`, or 1 if the echo is symmetric."""
    short, long = sorted(int(side.sum()) for side in np.split(fill_span(is_measured), [centre]))
    if long - short <= compute_symmetry_tolerance(len(is_measured)):
        return 1
    message = "%s is a 3-D scan with an asymmetric echo. Its %d missing readout samples blur the mean across slices."
    logger.warning(message, path.name, long - short)
    return 2 * short / len(is_measured)


def apply_volume_mask(path: Path, kspace: np.ndarray, mask: np.ndarray, axis_order: AxisOrder) -> np.ndarray:
    """Zero `kspace` outside a stored 3-D `mask`, whose axes are in the file's order. Return the mask of its planes."""
    sizes = {name: size for name, size in axis_order.sizes.items() if name in ("height", DEPTH_AXIS, "width")}
    if np.squeeze(mask).shape != tuple(sizes.values()):
        raise InputError(f"{path}: its mask of shape {mask.shape} does not fit the axes {sizes}")
    mask = AxisOrder(sizes, {}).reorder_array(mask, bool)
    np.copyto(kspace, 0, where=~mask)
    return mask.max(axis=(0, 1))


def transform_readout(path: Path, kspace: np.ndarray) -> float:
    """Transform `kspace` (readout, coils, partitions, lines) in place along axis 0, and return its echo's symmetry."""
    magnitude = np.stack([np.abs(plane).max(axis=0) for plane in kspace])
    if not np.isfinite(magnitude).all():
        raise InputError(f"{path}: k-space holds NaN or infinite values")
    # After the transform, a weak plane's own peak would not distinguish its rounding error from data.
    is_measured = find_nonzero_points(magnitude)
    if is_measured.sum() < (1 - MAX_GAP_FRACTION) * fill_span(is_measured).sum():
        raise InputError(f"{path}: its readout has gaps; in {AXES_OPTION}, height must be the fully sampled axis")
    np.copyto(kspace, 0, where=~is_measured[:, None])
    profile = (magnitude * is_measured).max(axis=(1, 2))
    size, peak = len(profile), int(profile.argmax())
    # An array may omit the missing samples instead of holding zeros. A peak at the edge only lacks an fftshift.
    is_off_centre = max(4, size / 16) < abs(peak - size // 2) < 0.44 * size and profile[peak] > 4 * np.median(profile)
    fraction = measure_echo_symmetry(path, profile != 0, peak if is_off_centre else size // 2)
    for coil in range(kspace.shape[1]):
        kspace[:, coil] = compute_centred_fft(kspace[:, coil], 0, inverse=True)
    return fraction
