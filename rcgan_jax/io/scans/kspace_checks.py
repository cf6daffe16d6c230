"""Checks of an array against the structure of k-space, whose energy is concentrated at zero frequency.

Each check needs positive evidence of a fault, so noise, blank slices and tiny grids pass.
"""

import logging
from pathlib import Path

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AXES_OPTION, DEPTH_AXIS
from rcgan_jax.io.scans.geometry import AxisEncoding
from rcgan_jax.physics.masks import fill_span

logger = logging.getLogger(__name__)

AXIS_NAMES = ("height", "width")
MIN_CHECKED_SIZE = 16
CHECKED_SLICE_COUNT = 5
SPIKE_COUNT = 3  # the brightest points of a slice are clipped, since they may be spikes
MIN_CONCENTRATION = 0.5  # of the energy, in an eighth of an axis
PEAK_TOLERANCE = 2  # indices between the peak and a centre that it confirms


def compute_energy(values: np.ndarray) -> np.ndarray:
    return np.square(np.abs(values), dtype=np.float64)


def _select_slices(kspace: np.ndarray, masks: np.ndarray) -> list[np.ndarray]:
    indices = np.unique(((np.arange(CHECKED_SLICE_COUNT) + 0.5) * len(kspace) / CHECKED_SLICE_COUNT).astype(int))
    return [kspace[index] * masks[index] for index in indices]


def _compute_window_fractions(profile: np.ndarray, divisor: int = 8) -> np.ndarray:
    """The fraction of `profile` in a circular window around each index, of about 1 / `divisor` of its length."""
    radius = max(len(profile) // (2 * divisor), 1)
    return np.convolve(np.pad(profile, radius, "wrap"), np.ones(2 * radius + 1), "valid") / (profile.sum() or 1)


def _compute_profiles(energy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of `energy` (..., H, W) for each row and for each column."""
    plane = energy.reshape(-1, *energy.shape[-2:]).sum(axis=0)
    return plane.sum(axis=1), plane.sum(axis=0)


def _check_axis_order(path: Path, kspace: np.ndarray, profiles: tuple[np.ndarray, np.ndarray]) -> None:
    concentration = min(_compute_window_fractions(p).max() if len(p) >= 8 else 0 for p in profiles)
    central_values = compute_energy(kspace[:, :, kspace.shape[2] // 2]).sum(axis=-1)
    central_values += compute_energy(kspace[..., kspace.shape[3] // 2]).sum(axis=-1)
    for name, profile in {"slices": central_values.sum(axis=1), "coils": central_values.sum(axis=0)}.items():
        central_fraction = _compute_window_fractions(profile)[len(profile) // 2]
        if len(profile) < 2 * MIN_CHECKED_SIZE or central_fraction < MIN_CONCENTRATION:
            continue
        if concentration < 0.6 * central_fraction or len(profile) > 2 * min(kspace.shape[2:]) and name == "coils":
            raise InputError(
                f"{path}: read as (slices, coils, height, width) = {kspace.shape}, its energy peaks at the centre of "
                f"the {name} axis, as in k-space, so the axis order is wrong; name the axes with {AXES_OPTION}"
            )
        if name == "slices" and central_fraction > 0.8:
            logger.warning("%s peaks in its central slices. If it is 3-D k-space, name that axis %s.", path, DEPTH_AXIS)


def _is_point_source(values: np.ndarray) -> bool:
    """Whether all coils of `values` (coils, points) see one signal. A point's k-space is as smooth as an image."""
    subset = values[:, :: max(values.shape[1] // 4099, 1)]
    eigenvalues = np.linalg.eigvalsh(subset @ subset.conj().T)
    return bool(len(values) > 1 and eigenvalues[-1] > 0.99 * eigenvalues.sum())


def _check_domain(path: Path, slices: list[np.ndarray], profiles: tuple[np.ndarray, np.ndarray]) -> None:
    if all(_compute_window_fractions(profile).max() > MIN_CONCENTRATION for profile in profiles):
        return  # ordinary k-space, for which the transform below would take a third of the preparation time
    scale = max(np.abs(values).max() for values in slices) or 1
    if _is_point_source(np.concatenate([values.reshape(len(values), -1) / scale for values in slices], axis=1)):
        return
    spectrum = sum(compute_energy(np.fft.fft2(values / scale)).sum(axis=0) for values in slices)
    for name, profile, transformed in zip(AXIS_NAMES, profiles, _compute_profiles(np.asarray(spectrum)), strict=True):
        if len(profile) < MIN_CHECKED_SIZE or _compute_window_fractions(profile).max() > MIN_CONCENTRATION:
            continue
        for divisor in (8, 16):
            actual, other = (_compute_window_fractions(values, divisor).max() for values in (profile, transformed))
            if other > max(MIN_CONCENTRATION, 2 * actual):
                raise InputError(
                    f"{path}: holds coil images or sensitivity maps, not k-space: it is smooth along its {name}, and "
                    f"has no peak there. Apply a centred FFT to images, or correct the axes with {AXES_OPTION}"
                )


def is_radial(kspace: np.ndarray) -> bool:
    """Whether every column crosses the bright centre, as radial spokes and spiral arms do."""
    rows, columns = _compute_profiles(compute_energy(kspace[len(kspace) // 2]))
    return bool(columns.min() > columns.max() / 5 and np.median(rows) < rows.max() / 20)


def check_kspace(path: Path, kspace: np.ndarray, masks: np.ndarray) -> list[int | None]:
    """Reject a wrong axis order, images and unshifted k-space. Return the peak's row and column, where distinct.

    Points outside `masks` (slices, 1 or H, 1 or W) may hold anything.
    """
    slices = _select_slices(kspace, masks)
    energy = np.stack([compute_energy(values).sum(axis=0) for values in slices])
    _check_axis_order(path, kspace, _compute_profiles(energy))
    _check_domain(path, slices, _compute_profiles(energy))
    ceilings = np.sort(energy.reshape(len(energy), -1))[:, -SPIKE_COUNT - 1 :][:, :1, None]
    peaks: list[int | None] = []
    for name, profile in zip(AXIS_NAMES, _compute_profiles(np.minimum(energy, ceilings)), strict=True):
        size, fractions = len(profile), _compute_window_fractions(profile)
        # In a flat spectrum, the window with the most measured lines has the most energy.
        flat_fraction = _compute_window_fractions((profile > 0).astype(float)).max()
        if size < MIN_CHECKED_SIZE or fractions.max() < max(MIN_CONCENTRATION, 1.5 * flat_fraction):
            peaks.append(None)
            continue
        peak = int((2 * profile + np.roll(profile, 1) + np.roll(profile, -1)).argmax())
        if min(peak, size - peak) <= size // 16 and profile[[0, -1]].any():
            raise InputError(
                f"{path}: its k-space peaks at index {peak} of {size} along its {name}, at the edge or corner; "
                "apply fftshift, so that zero frequency is at the centre"
            )
        peaks.append(peak)
    return peaks


def find_centre(path: Path, axis: int, peak: int | None, flags: np.ndarray, encoding: AxisEncoding) -> int:
    """The index of zero frequency along `axis` (0 or 1) of a slice, whose lines with data are `flags`.

    Field inhomogeneity moves the peak of a valid scan by a few indices, so the peak only confirms or refutes a centre.
    """
    size, name = len(flags), AXIS_NAMES[axis]
    centre = size // 2 if encoding.centre is None else encoding.centre
    if peak is None or abs(peak - centre) <= PEAK_TOLERANCE + 1:
        return centre
    span = np.flatnonzero(fill_span(flags))
    middle = sum(encoding.limits or (span[0], span[-1] + 1)) // 2
    if encoding.centre is not None and abs(peak - middle) <= PEAK_TOLERANCE < abs(middle - centre) - 1:
        message = "%s declares the k-space centre at index %d along its %s, but the data peak at %d; using %d."
        logger.warning(message, path.name, centre, name, peak, middle)
        return int(middle)
    gaps = np.flatnonzero(~np.pad(flags, 1)) - 1
    start, stop = gaps[gaps <= peak].max() + 1, gaps[gaps >= peak].min()
    if stop - start < 3 and abs(peak - centre) < size / 4:  # the true peak may lie in a gap
        return centre
    # A fully sampled block, or a whole zero-padded scan, is symmetric about the true centre.
    block_middle = (start + stop) // 2
    is_block_shifted = stop - start > 6 and abs(peak - block_middle) <= PEAK_TOLERANCE < abs(block_middle - centre) - 1
    is_truncated = encoding.centre is not None and len(span) < 0.9 * size
    if is_block_shifted or abs(peak - centre) > (max(4, size / 16) if is_truncated else max(8, size / 10)):
        raise InputError(
            f"{path}: its k-space peaks at index {peak} of {size} along its {name}, but its centre should be at "
            f"{centre}. Correct the header's centre, or pad the omitted side of a partial-Fourier array with zeros"
        )
    if abs(peak - centre) > max(4, size / 24):
        logger.warning(
            "%s peaks at index %d along its %s, but its k-space centre is %d.", path.name, peak, name, centre
        )
    return centre
