"""The diffusion samplers against the true posterior, using the exact score of a Gaussian prior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_relative_error

from rcgan_jax.errors import InputError
from rcgan_jax.models.diffusion import AnnealedSampler
from rcgan_jax.physics import BlockSensing, Masking
from rcgan_jax.supn.likelihood import Likelihood

SAMPLE_COUNT, SIDE = 4000, 3
COORDINATES = np.argwhere(np.ones((SIDE, SIDE)))
MEAN = np.linspace(-0.5, 0.5, SIDE**2)
SMOOTH_COVARIANCE = 0.5 * np.exp(-np.linalg.norm(COORDINATES[:, None] - COORDINATES, axis=-1) / 1.5)
BLOCK_SENSING, MASKING = (
    BlockSensing.gaussian(0.45, SIDE),
    Masking((np.arange(SIDE**2) % 3 == 0).astype("f4").reshape(3, 3, 1)),
)


def compute_errors(sampler, op, noise_std, covariance=SMOOTH_COVARIANCE):
    """Return the error of the mean in posterior standard deviations, and the relative error of the covariance."""
    matrix = np.asarray(op.apply(np.eye(SIDE**2, dtype="f4").reshape(-1, SIDE, SIDE, 1))).reshape(SIDE**2, -1).T
    truth = MEAN + np.linalg.cholesky(covariance) @ np.random.default_rng(3).standard_normal(SIDE**2)
    y = op.apply(truth.astype("f4").reshape(1, SIDE, SIDE, 1))
    gain = covariance @ matrix.T @ np.linalg.inv(matrix @ covariance @ matrix.T + noise_std**2 * np.eye(len(matrix)))
    mean, posterior = MEAN + gain @ (np.ravel(y) - matrix @ MEAN), covariance - gain @ matrix @ covariance
    values, vectors = np.linalg.eigh(covariance)

    def denoise_image(x, sigma):
        return (MEAN + (x.reshape(len(x), -1) - MEAN) @ (vectors * values / (values + sigma**2)) @ vectors.T).reshape(
            x.shape
        )

    likelihood = Likelihood.from_measurement(op, jnp.broadcast_to(y, (SAMPLE_COUNT, *y.shape[1:])), noise_std)
    samples = jax.jit(lambda keys: sampler(denoise_image, likelihood, keys))(
        jax.random.split(jax.random.key(0), SAMPLE_COUNT)
    )
    samples = np.asarray(samples).reshape(SAMPLE_COUNT, -1)
    mean_error = np.linalg.norm(samples.mean(axis=0) - mean) / np.sqrt(np.trace(posterior))
    return mean_error, compute_relative_error(np.cov(samples.T), posterior)


def test_annealed_langevin_reaches_the_posterior():
    assert max(compute_errors(AnnealedSampler("langevin", 30, 2.0, 0.02, 60, 0.1, 1.0), BLOCK_SENSING, 0.1)) < 0.08


def test_the_reverse_sde_with_langevin_steps_reaches_the_posterior_and_without_them_is_biased():
    assert max(compute_errors(AnnealedSampler("sde", 50, 10.0, 0.01, 15, 0.1, 1.0), MASKING, 1e-3)) < 0.1
    assert compute_errors(AnnealedSampler("sde", 50, 10.0, 0.01, 0, 0.1, 1.0), MASKING, 1e-3)[0] > 0.15


def test_dps_is_exact_for_a_white_prior_and_biased_for_a_correlated_prior():
    sampler = AnnealedSampler("dps", 300, 30.0, 0.01, 0, 0.1, 1.0)
    assert max(compute_errors(sampler, BLOCK_SENSING, 0.1, np.eye(SIDE**2))) < 0.08
    mean_error, covariance_error = compute_errors(sampler, BLOCK_SENSING, 0.1)
    assert covariance_error < 0.08 < mean_error  # its likelihood ignores how the prior correlates the pixels


def test_invalid_settings_are_rejected():
    with pytest.raises(InputError, match="one of langevin"):
        AnnealedSampler("ddim", 10, 1.0, 0.1, 1, 0.1, 1.0)
    with pytest.raises(InputError, match="below 0.4"):
        AnnealedSampler("langevin", 10, 1.0, 0.1, 1, 0.5, 0.25)
    with pytest.raises(InputError, match="langevin_steps is 0, too few"):
        AnnealedSampler("langevin", 10, 1.0, 0.1, 0, 0.1, 1.0)
