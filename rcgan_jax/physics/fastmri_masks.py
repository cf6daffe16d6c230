"""fastMRI's column masks (Zbontar et al., 2018), equal to those of the `fastmri` package for the same seed."""

import numpy as np
from numpy.random import RandomState

from rcgan_jax.errors import get_option
from rcgan_jax.physics.masks import make_column_mask


def _sample_random_columns(rng: RandomState, width: int, acceleration: int, acs_size: int) -> np.ndarray:
    """Independent columns, so that the acceleration, including the centre, holds in expectation."""
    return np.flatnonzero(rng.random_sample(width) < (width / acceleration - acs_size) / (width - acs_size))


def _sample_equispaced_columns(rng: RandomState, width: int, acceleration: int, acs_size: int) -> np.ndarray:
    """A spacing of `acceleration`, so that the centre lowers the actual acceleration."""
    return np.arange(rng.randint(acceleration), width, acceleration)


def _sample_fractional_columns(rng: RandomState, width: int, acceleration: int, acs_size: int) -> np.ndarray:
    """A non-integer spacing that compensates for the centre. The last column starts no step."""
    spacing = acceleration * (width - acs_size) / (width - acs_size * acceleration)
    return np.arange(rng.randint(round(spacing)), width - 1, spacing).round()


_PATTERNS = {
    "random": _sample_random_columns,
    "equispaced": _sample_equispaced_columns,
    "equispaced_fraction": _sample_fractional_columns,
}
PROTOCOLS = {
    f"fastmri_{name}_{acceleration}": (sample_columns, acceleration, acs_fraction)
    for name, sample_columns in _PATTERNS.items()
    for acceleration, acs_fraction in ((4, 0.08), (8, 0.04))
}


def sample_fastmri_mask(protocol: str, width: int, seed: int | str) -> np.ndarray:
    """Return the boolean mask (1, width) of `protocol`. fastMRI's validation uses the file name as the `seed`."""
    sample_columns, acceleration, acs_fraction = get_option("a non-numeric acceleration", protocol, PROTOCOLS)
    rng = RandomState([ord(character) for character in seed] if isinstance(seed, str) else seed)
    acs_size = round(width * acs_fraction)
    acs_columns = (width - acs_size + 1) // 2 + np.arange(acs_size)
    return make_column_mask(np.append(sample_columns(rng, width, acceleration, acs_size), acs_columns), width)
