"""Training on the problem whose posterior is known."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.evaluation.comparison import PSEUDO_INVERSE
from rcgan_jax.evaluation.scoring import EvaluationOptions, score_sampler
from rcgan_jax.problems.gaussian import GaussianProblem

SETTINGS = {
    "data.dimensions": 4,
    "data.examples": (30_000, 2048, 2048),
    "optimizer.learning_rate": 1e-2,
    "optimizer.average_decay": 0.98,
    "train.batch_size": 64,
    "train.steps": 1500,
    "validation.every": 1500,  # so the SD weight stays at its theoretical value
}


def train_covariance(run, name, **settings):
    config = rcgan_jax.get_config(name, SETTINGS | settings)
    factor = np.asarray(rcgan_jax.train(config, run, report=False).params["factor"]["kernel"], float)
    problem = GaussianProblem(config)
    return factor.T @ factor, problem.compute_posterior(problem.test_pairs[1])[1]


def compute_unobserved_std_ratio(run, name):
    learned, true = train_covariance(run, name)
    return np.sqrt(np.diag(learned) / np.diag(true))[::2]


def test_the_stated_posterior_explains_the_simulated_data():
    problem = GaussianProblem(rcgan_jax.get_config("gaussian", SETTINGS))
    x, y = problem.training_pairs
    means, covariance = problem.compute_posterior(y)
    whitened = (x - means) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    np.testing.assert_allclose(whitened.T @ whitened / len(x), np.eye(4), atol=0.03)
    assert np.abs(np.corrcoef(whitened.T, y.T)[:4, 4:]).max() < 0.03


def test_the_squared_loss_collapses(tmp_path):
    assert compute_unobserved_std_ratio(tmp_path, "gaussian+ohayon").max() < 0.05


def test_l1_with_the_sd_reward_recovers_the_true_std(tmp_path):
    np.testing.assert_allclose(compute_unobserved_std_ratio(tmp_path, "gaussian+plain"), 1, atol=0.06)


def test_the_covariance_term_recovers_the_full_covariance_and_w2_measures_it(tmp_path):
    learned, true = train_covariance(tmp_path, "gaussian")
    assert np.linalg.norm(learned - true) < 0.08 * np.linalg.norm(true)
    scores = rcgan_jax.evaluate(tmp_path)
    bures = np.trace(learned + true - 2 * scipy.linalg.sqrtm(learned @ true)).real
    assert scores["w2_cov"] == pytest.approx(bures, rel=1e-3)
    assert scores["w2_mean"] < 0.01 * np.trace(true)
    assert scores["gain_db"] == pytest.approx(2.5, abs=0.2) and scores["coverage_90"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("overlay", ["adler", "variance", "pca"])
def test_the_compared_methods_learn_the_posterior_mean(tmp_path, overlay):
    train_covariance(tmp_path, f"gaussian+{overlay}", **({"train.steps": 4000} if overlay == "adler" else {}))
    config = rcgan_jax.get_config("gaussian", SETTINGS)
    problem = GaussianProblem(config)
    untrained = np.mean(np.sum(problem.compute_posterior(problem.test_pairs[1])[0] ** 2, axis=1))
    assert problem.compute_exact_metrics(rcgan_jax.load(tmp_path).params)["w2_mean"] < 0.05 * untrained


@pytest.mark.parametrize("example_count", [48, 192])
def test_reported_cfid_ranks_the_true_sampler_above_a_collapsed_one(example_count):
    config = rcgan_jax.get_config("gaussian", {"data.dimensions": 512, "data.examples": (1, example_count, 1)})
    problem = GaussianProblem(config)
    means, covariance = problem.compute_posterior(np.vstack([np.zeros(512), np.eye(512)]))

    def compute_summary(factor):
        params = {"mean": {"kernel": means[1:] - means[0], "bias": means[0]}, "factor": {"kernel": factor}}
        sampler = rcgan_jax.Sampler.from_config(config, params, problem.operator)
        options = EvaluationOptions(features=("the entries", lambda x: x))
        return score_sampler(sampler, problem, [problem.validation_set()], options).summary

    true, collapsed = compute_summary(np.linalg.cholesky(covariance).T), compute_summary(0 * covariance)
    assert true["frechet"]["cfid"] < collapsed["frechet"]["cfid"] and true["crps"] < collapsed["crps"]
    assert (true["frechet"]["n"], true["frechet"]["P"], true["frechet"]["reduced"]) == (example_count, 32, True)
    assert true["w2_cov"] == pytest.approx(0, abs=1e-6) and true["w2_mean"] == pytest.approx(0, abs=1e-6)
    assert collapsed["w2_cov"] == pytest.approx(np.trace(covariance))


def test_too_few_examples_for_cfid_are_an_error_unless_it_is_optional(monkeypatch):
    problem = GaussianProblem(rcgan_jax.get_config("gaussian", {"data.dimensions": 8, "data.examples": (1, 7, 1)}))
    monkeypatch.setattr(problem, "compute_exact_metrics", lambda params: {})
    arguments = PSEUDO_INVERSE, problem, [problem.validation_set()]
    options = EvaluationOptions(features=("the entries", lambda x: x))
    with pytest.raises(InputError, match="at least 8 examples, got 7"):
        score_sampler(*arguments, options)
    summary = score_sampler(*arguments, replace(options, requires_frechet=False)).summary
    assert "frechet" not in summary and "at least 8 examples" in summary["unavailable"]["cfid"]
