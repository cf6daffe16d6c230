"""Receiver noise estimation where the eigenvalue and background bounds fail."""

import jax
import numpy as np
import pytest
from helpers import make_equispaced_mask, sample_complex_normal

from rcgan_jax.physics import MulticoilMRI, coils, masks
from rcgan_jax.physics.simulation import NOISE_STD, simulate_phantom, simulate_sensitivities

estimate_std = jax.jit(lambda x, mask: coils.estimate_noise_std(MulticoilMRI(mask).apply(x)).max(axis=(1, 2, 3)))


def simulate_cropped_phantoms(coil_count):
    """Four phantoms that fill the readout, padded to eight coils."""
    rng = np.random.default_rng(0)
    images = np.stack([simulate_phantom(rng, 96)[16:80, 16:80, None] for _ in range(4)])
    x = images * np.moveaxis(simulate_sensitivities(rng, coil_count, 64), 0, -1)
    x = x + NOISE_STD * sample_complex_normal(0, *x.shape) / np.sqrt(2)
    return np.pad(x, [(0, 0)] * 3 + [(0, 8 - coil_count)]).astype(np.complex64)


@pytest.mark.parametrize(("coil_count", "max_ratio"), [(2, 2.0), (4, 1.5)])
def test_noise_estimate_is_bounded_with_few_coils_and_no_background_rows(coil_count, max_ratio):
    ratio = (
        estimate_std(simulate_cropped_phantoms(coil_count), np.broadcast_to(make_equispaced_mask(64), (64, 64)))
        / NOISE_STD
    )
    assert ratio.min() > 0.9 and ratio.mean() < max_ratio


def test_noise_estimate_is_accurate_with_a_low_pass_mask():
    flat = sample_complex_normal(1, 4, 1, 1, 8) + NOISE_STD * sample_complex_normal(0, 4, 64, 64, 8) * 0.5**0.5
    np.testing.assert_allclose(estimate_std(flat, masks.make_central_block((64, 64), 24)), NOISE_STD, rtol=0.1)
