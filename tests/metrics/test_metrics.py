import itertools
import math

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from rcgan_jax import metrics
from rcgan_jax.errors import InputError
from rcgan_jax.metrics.calibration import compute_mse_of_average


def make_truth_and_samples(p, std=1.0, entries=100_000):
    rng = np.random.default_rng(0)
    mean = rng.standard_normal((2, entries), np.float32)
    return mean + rng.standard_normal(mean.shape, np.float32), mean[:, None] + std * rng.standard_normal(
        (2, p, entries), np.float32
    )


@pytest.mark.parametrize("shape", [(33, 31), (20, 24, 3), (40,)])
@pytest.mark.parametrize("peak", [1.0, 1e-5])
def test_psnr_and_ssim_match_scikit_image(shape, peak):
    rng = np.random.default_rng(0)
    truth = (peak * rng.random((2, *shape))).astype(np.float32)
    estimate = (0.9 * truth + 0.1 * peak * rng.standard_normal(truth.shape)).astype(np.float32)
    pairs = list(zip(truth.astype(float), estimate.astype(float), strict=True))
    channels = 2 if len(shape) == 3 else None
    expected = [structural_similarity(a, b, data_range=peak, channel_axis=channels) for a, b in pairs]
    np.testing.assert_allclose(metrics.ssim(truth, estimate, peak), expected, atol=1e-5)
    expected = [peak_signal_noise_ratio(a, b, data_range=peak) for a, b in pairs]
    np.testing.assert_allclose(metrics.psnr(truth, estimate, peak), expected, atol=1e-4)


@pytest.mark.parametrize("p", [2, 8, 32])
def test_a_true_sampler_gains_2p_over_p_plus_1_even_on_magnitudes(p):
    truth, samples = map(np.abs, make_truth_and_samples(32))
    assert 10 ** (metrics.gain_db(truth, samples, p) / 10) == pytest.approx(2 * p / (p + 1), rel=0.01)
    assert metrics.compute_ideal_gain_db(p) == pytest.approx(float(metrics.gain_db(truth, samples, p)), abs=0.04)


def test_error_of_average_is_the_mean_over_subsets():
    truth, samples = make_truth_and_samples(5, entries=10)
    errors = [
        np.mean((truth - samples[:, subset].mean(1)) ** 2, axis=1) for subset in itertools.combinations(range(5), 2)
    ]
    np.testing.assert_allclose(compute_mse_of_average(truth, samples, 2), np.mean(errors, axis=0), rtol=1e-5)


@pytest.mark.parametrize("p", [19, 32])
def test_a_true_sampler_covers_ninety_percent(p):
    assert metrics.coverage(*make_truth_and_samples(p)).mean() == pytest.approx(0.9, abs=0.003)


def test_narrow_and_collapsed_samplers_are_detected():
    assert metrics.coverage(*make_truth_and_samples(32, std=0.5)).mean() == pytest.approx(0.6, abs=0.02)
    collapsed = make_truth_and_samples(32, std=0.0, entries=1000)
    assert metrics.coverage(*collapsed).mean() == 0
    assert metrics.gain_db(*collapsed) == pytest.approx(0, abs=1e-5)


def test_too_few_samples_for_an_interval_is_an_error():
    with pytest.raises(InputError, match="at least 19 samples"):
        metrics.coverage(*make_truth_and_samples(18, entries=4))


@pytest.mark.parametrize("p", [2, 8])
def test_crps_of_a_true_gaussian_sampler(p):
    assert metrics.crps(*make_truth_and_samples(p)).mean() == pytest.approx(1 / math.sqrt(math.pi), rel=0.01)
