import jax
import numpy as np
import pytest
from helpers import compute_centred_fft2

from rcgan_jax.physics.simulator import simulate_scan
from rcgan_jax.physics.simulator.random_source import RandomSource
from rcgan_jax.physics.simulator.sampling_patterns import simulate_mask

SHAPE = (33, 40, 4)


@pytest.fixture(scope="module")
def simulated_scans():
    """Coil images and masks for 200 keys. Every other source image is blank."""
    sources = np.random.default_rng(0).random((2, 16, 16), np.float32) * np.arange(2, dtype=np.float32)[:, None, None]
    simulate = jax.jit(simulate_scan, static_argnums=(2, 3))
    scans = [simulate(jax.random.key(seed), sources[seed % 2], SHAPE, False) for seed in range(200)]
    return tuple(map(np.stack, zip(*scans, strict=True)))


def test_scans_are_finite_and_peak_at_1(simulated_scans):
    images, masks = simulated_scans
    assert images.shape == (200, *SHAPE) and masks.shape == (200, 1, 40)
    np.testing.assert_allclose(np.linalg.norm(images, axis=-1).max(axis=(1, 2)), 1, rtol=1e-4)


def test_coil_counts_vary_and_unused_coils_are_zero(simulated_scans):
    is_active = simulated_scans[0].any(axis=(1, 2))
    assert set(is_active.sum(axis=1)) == {1, 2, 3, 4}
    assert (is_active[:, :-1] >= is_active[:, 1:]).all()


def test_zero_padded_columns_are_in_the_mask(simulated_scans):
    images, masks = simulated_scans
    is_padding = np.abs(compute_centred_fft2(images, (1, 2))).max(axis=(1, 3)) < 1e-5
    assert 5 <= is_padding.any(axis=1).sum() <= 40
    assert masks[:, 0][is_padding].all()


@pytest.mark.parametrize("two_dimensional", [False, True])
def test_masks_have_a_calibration_region_and_span_the_accelerations(two_dimensional):
    simulate = jax.jit(jax.vmap(lambda key: simulate_mask(RandomSource(key), 64, 128, two_dimensional)))
    masks = np.broadcast_to(simulate(jax.random.split(jax.random.key(0), 100)), (100, 64, 128))
    assert masks[:, 30:34, 62:66].all()
    low, high = np.percentile(1 / masks.mean(axis=(1, 2)), [10, 90])
    assert low < 3.5 and 7 < high < 16


def test_random_fields_have_unit_variance_and_draws_do_not_overlap():
    rng = RandomSource(jax.random.key(0))
    first, second = (np.asarray(rng.draw_field(8, (200, 20, 30))) for _ in range(2))
    assert first.std() == pytest.approx(1, abs=0.05)
    assert abs(np.mean(first * second)) < 0.05
