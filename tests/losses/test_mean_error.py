import numpy as np
import pytest

from rcgan_jax.losses.rcgan import estimate_posterior_mean_error


@pytest.mark.parametrize(("sample_count", "std"), [(2, 0.0), (2, 2.0), (5, 1.0)])
def test_the_error_of_the_posterior_mean_does_not_depend_on_the_samples_variance(sample_count, std):
    samples = 0.5 + std * np.random.default_rng(0).standard_normal((1, sample_count, 200_000))
    assert estimate_posterior_mean_error(np.zeros((1, 200_000)), samples)[0] == pytest.approx(0.25, abs=0.03)
