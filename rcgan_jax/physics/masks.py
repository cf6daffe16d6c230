"""Centred k-space sampling patterns, as boolean arrays (H, W). A column mask has H = 1.

Acceleration is the number of acquirable points divided by the number of measured points, including the ACS region.
"""

import itertools

import numpy as np
from numpy.random import Generator

Mask = np.ndarray  # boolean
Shape = tuple[int, ...]

# The paper's R = 8 pattern, as columns of a 384-wide grid.
PAPER_WIDTH = 384
PAPER_COLUMNS = (
    *(1, 23, 42, 60, 77, 92, 105, 117, 128, 138, 147, 155, 162, 169, 176, 182),
    *range(184, 201),
    *(204, 210, 217, 224, 231, 239, 248, 258, 269, 281, 294, 309, 326, 344, 363),
)


def make_column_mask(columns: np.ndarray | tuple[int, ...], width: int) -> np.ndarray:
    return np.isin(np.arange(width), columns)[None]


def fill_span(flags: np.ndarray) -> np.ndarray:
    """True from the first True to the last."""
    return np.logical_or.accumulate(flags) & np.logical_or.accumulate(flags[::-1])[::-1]


def compute_symmetry_tolerance(size: int) -> int:
    """The largest difference between the margins of zero padding. Partial Fourier omits at least `size` / 8."""
    return max(1, min(size // 16, 2), size // 32)


def fill_symmetric_span(flags: np.ndarray) -> np.ndarray:
    """False on the symmetric zero padding around `flags`. The rest of a wider margin is unmeasured, so it is True."""
    size, tolerance = len(flags), compute_symmetry_tolerance(len(flags))
    narrow, wide = sorted((int(flags.argmax()), int(flags[::-1].argmax())))
    if wide - narrow <= tolerance:
        return fill_span(flags)
    margin, indices = narrow if narrow > tolerance else 0, np.arange(size)
    return (indices >= margin) & (indices < size - margin)


def reduce_to_column_mask(measured: np.ndarray) -> np.ndarray:
    """(slices, H, W) → (slices, 1, W) if full columns were measured, ignoring padded rows and isolated zeros."""
    columns = measured.max(axis=1, keepdims=True)
    full_columns = columns & fill_symmetric_span(measured.max(axis=(0, 2)))[:, None]
    return columns if measured.sum() >= 0.99 * full_columns.sum() else measured


def is_in_fft_order(mask: Mask) -> bool:
    """Whether the fully sampled block of `mask` (1 or H, W) is at its edges rather than at its centre."""
    centre, wide_centre = (make_central_block(mask.shape, side) for side in (4, max(mask.shape[1] // 8, 4)))
    shifted = np.fft.fftshift(mask)
    is_denser_at_edges = shifted[wide_centre].sum() > 1.5 * mask[wide_centre].sum()
    return bool(not mask[centre].all() and shifted[centre].all() and is_denser_at_edges)


def compute_acceleration(mask: np.ndarray, acquired: np.ndarray) -> float:
    """The acceleration of `mask` over the `acquired` (W,) columns: padding is excluded."""
    return float(1 / mask[:, acquired].mean())


def _compute_frequency_offsets(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Each row's and column's distance from zero frequency."""
    return np.arange(shape[0])[:, None] - shape[0] // 2, np.arange(shape[1])[None] - shape[1] // 2


def make_central_block(shape: Shape, size: int) -> np.ndarray:
    rows, columns = (offset + size // 2 for offset in _compute_frequency_offsets(shape))
    return (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size)


def sample_equispaced_mask(rng: Generator, shape: Shape, acquired: Mask, target: float, acs_size: int) -> Mask:
    """A lattice at a random offset, with the integer spacing that comes nearest to the `target` acceleration."""
    rows, columns = _compute_frequency_offsets(shape)
    row_phase, column_phase = rng.random(2)

    def make_lattice(row_step: int, column_step: int) -> np.ndarray:
        on_rows = rows % row_step == int(row_phase * row_step)
        on_columns = columns % column_step == int(column_phase * column_step)
        return (on_rows & on_columns) | make_central_block(shape, acs_size)

    steps = range(2 if shape[0] == 1 else 3, int(4 * target) + 2)
    candidates = (make_lattice(1, n) if shape[0] == 1 else make_lattice(n // 2, n - n // 2) for n in steps)
    return min(candidates, key=lambda mask: abs(np.log(compute_acceleration(mask, acquired) / target)))


def _sample_from_density(rng: Generator, density: np.ndarray, acquired: Mask, target: float, acs_size: int) -> Mask:
    mask = make_central_block(density.shape, acs_size) & acquired
    weights = (density * (acquired & ~mask)).ravel()
    point_count = round(len(density) * acquired.sum() / target) - mask.sum()
    if point_count > 0:
        mask.flat[rng.choice(mask.size, point_count, replace=False, p=weights / weights.sum())] = True
    return mask


def sample_uniform_mask(rng: Generator, shape: Shape, acquired: Mask, target: float, acs_size: int) -> Mask:
    return _sample_from_density(rng, np.ones(shape), acquired, target, acs_size)


def sample_variable_density_mask(rng: Generator, shape: Shape, acquired: Mask, target: float, acs_size: int) -> Mask:
    """Random points, whose density falls tenfold from the centre of k-space to its edge."""
    rows, columns = _compute_frequency_offsets(shape)
    density = 1 / (1 + 36 * ((rows / shape[0]) ** 2 + (columns / shape[1]) ** 2))
    return _sample_from_density(rng, density, acquired, target, acs_size)


def make_low_pass_mask(rng: Generator, shape: Shape, acquired: Mask, target: float, acs_size: int) -> Mask:
    """The lowest frequencies alone, as in the SUPN paper: the largest block of even side within the `target`."""
    point_count = shape[0] * acquired.sum() / target
    side = point_count if shape[0] == 1 else np.sqrt(point_count)
    return make_central_block(shape, max(2 * int(side / 2), acs_size))


def make_radial_mask(size: int, fraction: float) -> np.ndarray:
    """The fewest evenly spaced spokes through zero frequency that cover `fraction` of a square grid."""
    rows, columns = _compute_frequency_offsets((size, size))
    angles, radii = np.arctan2(rows, columns), np.hypot(rows, columns)
    for spoke_count in itertools.count(1):
        spacing = np.pi / spoke_count
        mask = radii * np.abs(np.sin((angles + spacing / 2) % spacing - spacing / 2)) <= 0.5
        if mask.mean() >= fraction:
            break
    return mask


PATTERNS = {
    "equispaced": sample_equispaced_mask,
    "random": sample_uniform_mask,
    "variable_density": sample_variable_density_mask,
    "central": make_low_pass_mask,
}
