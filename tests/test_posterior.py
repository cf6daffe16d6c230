"""Summaries and conformal intervals, on a sampler whose posterior is known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL_GAUSSIAN, sample_complex_normal
from scipy import stats

import rcgan_jax
from rcgan_jax import conformal, posterior
from rcgan_jax.errors import InputError
from rcgan_jax.ops import backend
from rcgan_jax.posterior import Summary
from rcgan_jax.problems.gaussian import GaussianProblem

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def problem():
    return GaussianProblem(rcgan_jax.get_config("gaussian", SMALL_GAUSSIAN | {"data.examples": (1, 1, 20_000)}))


@pytest.fixture(scope="module")
def exact_sampler(problem):
    means, covariance = problem.compute_posterior(np.vstack([np.zeros(8), np.eye(8)]))
    params = {
        "mean": {"kernel": means[1:] - means[0], "bias": means[0]},
        "factor": {"kernel": np.linalg.cholesky(covariance).T},
    }
    return rcgan_jax.Sampler.from_config(problem.config, jax.tree.map(jnp.float32, params), problem.operator)


def test_chunked_summaries_are_those_of_the_samples(problem, exact_sampler, monkeypatch):
    settings = backend.CPU_SETTINGS._replace(chunk_entries=5 * 3 * 8)  # eight chunks of five
    monkeypatch.setattr(backend, "CPU_SETTINGS", settings)
    y = problem.test_pairs[1][:3]
    function = jax.tree_util.Partial(lambda offset, x: offset + x[:5] ** 2, 100.0)
    summary = posterior.summarise(exact_sampler, KEY, y, None, function, num_samples=40, quantiles=(0.1, 0.5))
    values = 100 + np.float64(exact_sampler.sample(KEY, y, num_samples=40))[..., :5] ** 2
    np.testing.assert_allclose(summary.mean, values.mean(1), rtol=1e-6)
    np.testing.assert_allclose(summary.std, values.std(1, ddof=1), rtol=2e-3)
    np.testing.assert_allclose(summary.quantiles, np.quantile(values, (0.1, 0.5), 1).swapaxes(0, 1), rtol=1e-6)


def test_moments_keep_no_samples(problem, exact_sampler):
    def get_temp_bytes(count, **options):
        call = jax.jit(lambda y: posterior.summarise(exact_sampler, KEY, y, num_samples=count, **options))
        return call.lower(problem.test_pairs[1]).compile().memory_analysis().temp_size_in_bytes

    assert get_temp_bytes(300) < 1.1 * get_temp_bytes(30) < 0.2 * get_temp_bytes(300, quantiles=(0.5,))


def compute_calibration_error(probabilities, labels):
    bins = np.minimum(np.asarray(probabilities) * 10, 9).astype(int)
    return np.abs(np.bincount(bins, np.asarray(probabilities) - labels)).sum() / len(labels)


def test_the_averaged_classifier_is_calibrated_and_the_plug_in_is_not(problem, exact_sampler):
    x, y = problem.test_pairs

    def classify_image(x):  # of an entry that is not measured
        return jax.scipy.stats.norm.cdf(8 * (x[0] - problem.mean[0]))

    labels = np.random.default_rng(0).random(len(x)) < jax.vmap(classify_image)(x)
    averaged = posterior.detection_probability(exact_sampler, KEY, y, None, classify_image, num_samples=256)
    means, covariance = problem.compute_posterior(y)
    expected = stats.norm.cdf(8 * (means[:, 0] - problem.mean[0]) / np.sqrt(1 + 64 * covariance[0, 0]))
    assert np.abs(averaged - expected).mean() < 0.025
    errors = [compute_calibration_error(p, labels) for p in (averaged, jax.vmap(classify_image)(means))]
    print("calibration errors, averaged and plug-in:", errors)
    assert errors[0] < 0.015 and errors[1] > 0.08


def test_principal_directions_are_the_posteriors_eigenvectors(problem, exact_sampler):
    actual = posterior.principal_directions(exact_sampler.sample(KEY, problem.test_pairs[1][:1], num_samples=20_000), 2)
    values, vectors = np.linalg.eigh(problem.compute_posterior(problem.test_pairs[1][:1])[1])
    assert np.abs(np.diag(actual.vectors[0] @ vectors[:, :-3:-1])) == pytest.approx(1, abs=0.01)
    assert actual.std[0] == pytest.approx(np.sqrt(values[:-3:-1]), rel=0.02)
    assert actual.share[0] == pytest.approx(values[:-3:-1] / values.sum(), rel=0.03)


@pytest.mark.parametrize("shape", [(6, 5, 4), (30, 2, 2)])
def test_principal_directions_of_complex_samples_match_the_svd_at_any_scale(shape):
    samples = sample_complex_normal(0, 1, *shape)
    _, singular, right = np.linalg.svd((samples[0] - samples[0].mean(0)).reshape(shape[0], -1))
    actual = posterior.principal_directions(1e-22 * samples, 3)
    assert np.abs(np.sum(actual.vectors.reshape(3, -1) * right[:3].conj(), 1)) == pytest.approx(1, abs=1e-4)
    assert 1e22 * actual.std[0] == pytest.approx(singular[:3] / np.sqrt(shape[0] - 1), rel=1e-4)


def select_rows(summary, rows):
    return Summary(summary.mean[rows], summary.std[rows], None)


@pytest.mark.parametrize(
    ("function", "each_entry", "calibration_count"),
    [(lambda x: jnp.sum(x**2), False, 19), (jnp.asarray, True, 19), (jnp.asarray, False, 1999)],
    ids=["scalar", "each entry", "pooled"],
)
def test_conformal_intervals_cover_90_percent_even_for_an_overconfident_sampler(
    problem, exact_sampler, function, each_entry, calibration_count
):
    narrow = exact_sampler.replace(
        params=exact_sampler.params | {"factor": {"kernel": exact_sampler.params["factor"]["kernel"] / 3}}
    )
    x, y = problem.test_pairs
    truth = np.asarray(jax.vmap(function)(x))
    summary = jax.device_get(posterior.summarise(narrow, KEY, y, None, function))
    assert np.mean(np.abs(truth - summary.mean) < 1.645 * summary.std) < 0.5
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        calibration_rows, test_rows = np.split(rng.permutation(len(x))[: calibration_count + 500], [calibration_count])
        low, high = conformal.calibrate(
            truth[calibration_rows], select_rows(summary, calibration_rows), each_entry=each_entry
        ).interval(select_rows(summary, test_rows))
        covered.append(np.mean((np.asarray(low) <= truth[test_rows]) & (truth[test_rows] <= np.asarray(high))))
    error = stats.sem(covered)
    print("coverage and its standard error:", np.mean(covered), error)
    assert abs(np.mean(covered) - 0.9) < 3 * error < 0.015


def test_the_scalar_multiplier_is_the_textbook_order_statistic():
    scores = np.random.default_rng(0).permutation(np.arange(1.0, 30))
    summary = Summary(np.zeros(29), np.ones(29), None)
    assert conformal.calibrate(scores, summary, 0.9).multiplier == 27
    assert conformal.calibrate(scores, summary, 0.91).multiplier == 28


def test_known_pixels_do_not_count_and_large_images_do_not_outweigh_small_ones():
    rng = np.random.default_rng(0)
    missing_mask = np.arange(400) < 100
    truth = 1 + missing_mask * rng.standard_normal((500, 400))
    summary = Summary(np.ones((500, 400)), missing_mask * np.ones((500, 1)) + 1e-8, None)
    assert conformal.calibrate(truth, summary).multiplier == pytest.approx(stats.norm.ppf(0.951), abs=0.02)
    truths = [np.full((10, 1000), 1.0), np.full((10, 1), 2.0)]
    summaries = [Summary(0 * t, np.ones_like(t), None) for t in truths]
    assert conformal.calibrate(truths, summaries, 0.8).multiplier == 2


def test_too_few_calibration_examples_are_an_error():
    def calibrate_ones(count, level):
        return conformal.calibrate(
            np.ones((count, 50)), Summary(np.zeros((count, 50)), np.ones((count, 50)), None), level
        )

    assert calibrate_ones(9, 0.9).multiplier == 1
    with pytest.raises(InputError, match="at least 9 calibration examples, got 8"):
        calibrate_ones(8, 0.9)
    with pytest.raises(InputError, match="at least 99"):
        calibrate_ones(50, 0.99)
