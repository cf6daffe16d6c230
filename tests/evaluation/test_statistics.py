import jax
import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY
from answers.make_fastmri import VOLUME_SHAPES, make_volume_pair
from scipy import stats

from rcgan_jax.evaluation.feature_blocks import FeatureBlocks
from rcgan_jax.evaluation.scoring import _compute_posterior_metrics
from rcgan_jax.evaluation.summary import bootstrap_metrics, summarise_metrics
from rcgan_jax.metrics import FeatureStatistics
from rcgan_jax.metrics.quality import compute_fastmri_metrics


@pytest.mark.parametrize("index", range(len(VOLUME_SHAPES)))
def test_volume_metrics_equal_those_of_the_fastmri_package(index):
    actual = compute_fastmri_metrics(*make_volume_pair(VOLUME_SHAPES[index]))
    with np.load(ANSWERS_DIRECTORY / "fastmri.npz") as answers:
        np.testing.assert_allclose([actual[key] for key in ("psnr", "ssim", "nmse")], answers["metrics"][index], 1e-6)


def make_columns(subject_means, slice_count=10):
    subjects = np.repeat(np.arange(len(subject_means)), slice_count)
    return {"subject": subjects, "group": 0 * subjects, "psnr": subject_means[subjects]}


def test_intervals_count_subjects_and_differences_are_paired():
    rng = np.random.default_rng(0)
    means, gaps = 30 + 3 * rng.standard_normal(6), 0.5 + 0.1 * rng.standard_normal(6)
    first, second = (bootstrap_metrics(make_columns(values))["psnr"] for values in (means + gaps, means))
    for estimate, values in ((second, means), (first - second, gaps)):
        expected = np.array(stats.ttest_1samp(values, 0).confidence_interval())
        actual = np.array(estimate.compute_interval())
        np.testing.assert_allclose(actual - values.mean(), expected - values.mean(), 0.05)
    assert (first - second).compute_sign_agreement() == 1
    assert bootstrap_metrics(make_columns(means[:1])) == {}


def test_each_volume_counts_once_in_the_fastmri_metrics():
    columns = make_columns(np.zeros(4), 1) | {"volume_weight": np.array([1, 1 / 3, 1 / 3, 1 / 3])}
    summary = summarise_metrics(columns | {"fastmri_psnr": np.array([20.0, 30, 30, 30])}, ["all"], {})
    assert summary["fastmri_psnr"] == pytest.approx(25)


@pytest.mark.parametrize("std_ratio", [1, 0.5])
def test_calibration_curves_match_a_gaussian_with_a_known_std_ratio(std_ratio):
    rng = np.random.default_rng(0)
    std = np.geomspace(1e-3, 0.1, 3)[:, None, None] * np.ones((3, 64, 64))
    truth, samples = 1 + std * rng.normal(size=std.shape), 1 + std_ratio * std * rng.normal(size=(32, *std.shape))
    columns = jax.device_get(jax.jit(_compute_posterior_metrics, static_argnums=2)(truth, samples.swapaxes(0, 1), True))
    curves = summarise_metrics(make_columns(np.zeros(3), 1) | columns, ["all"], {})["calibration"]
    # The probability that the truth is below each order statistic of the samples.
    probabilities = stats.norm.cdf(std_ratio * np.sort(rng.normal(size=(10_000, 32)))).mean(axis=0)
    expected = 2 * np.interp(33 * (1 + np.array(curves["nominal"])) / 2, np.arange(1, 33), probabilities) - 1
    np.testing.assert_allclose([curves["observed"], curves["observed_object"]], [expected] * 2, atol=0.015)
    ratio = np.average(np.divide(curves["rmse"], curves["std"]), weights=curves["pixel_fraction"])
    assert ratio == pytest.approx(np.sqrt(1 / std_ratio**2 + 1 / 32), rel=0.04)


@pytest.mark.parametrize("sample_count", [1, 3])
def test_a_frechet_resample_equals_the_score_of_the_repeated_patches(sample_count):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 20, 4)) + np.arange(6)[:, None, None]
    x, samples = y + rng.normal(size=y.shape), y[:, None] + 0.5 * rng.normal(size=(6, sample_count, 20, 4))
    subjects, blocks, total = np.arange(6) // 2, FeatureBlocks(16), FeatureStatistics()

    def score_images(indices):
        statistics = FeatureStatistics()
        for index in indices:
            statistics.update(x[index], y[index], samples[index].swapaxes(0, 1))
        return statistics.summary()

    blocks.add_features(subjects, x, y, samples)
    summary, estimates = blocks.summarise_blocks()
    assert summary == pytest.approx(score_images(range(6)), rel=1e-4) and estimates["cfid"].unit_count == 3
    states = [state for _, state in blocks.get_state()]
    for state in states:
        total.merge_state(state)
    actual, expected = total.score_resamples(states, np.array([[0, 2, 1]])), score_images([2, 3, 2, 3, 4, 5])
    assert {key: value[0] for key, value in actual.items()} == pytest.approx(
        {key: expected[key] for key in actual}, 1e-4
    )
