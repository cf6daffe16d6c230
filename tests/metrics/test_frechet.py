import pickle
import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest

from rcgan_jax.metrics import frechet
from rcgan_jax.metrics.frechet import MIN_EXAMPLES, FeatureStatistics, cfid, fid


def compute_bures_float64(s, t):
    def compute_matrix_root(matrix):
        values, vectors = np.linalg.eigh(matrix)
        return vectors * np.sqrt(np.maximum(values, 0))

    return np.trace(s + t) - 2 * np.linalg.norm(compute_matrix_root(s).T @ compute_matrix_root(t), "nuc")


def compute_cfid_float64(x, y, samples):
    """(J.2) and (J.3) from float64 covariances, with x and y repeated once per sample."""
    _, p, d = samples.shape
    x, y, s = (a.astype(np.float64) for a in (x.repeat(p, 0), y.repeat(p, 0), samples.reshape(-1, d)))
    offset = np.sum((x.mean(0) - s.mean(0)) ** 2)
    x, y, s = ((a - a.mean(0)) / np.sqrt(len(a)) for a in (x, y, s))
    y = y / np.maximum(np.linalg.norm(y, axis=0), 1e-100)  # CFID ignores y's units, and pinv's cut-off does not
    inverse, xy, sy = np.linalg.pinv(y.T @ y, rtol=1e-11), x.T @ y, s.T @ y
    mean = offset + np.trace((xy - sy) @ inverse @ (xy - sy).T)
    return mean, compute_bures_float64(x.T @ x - xy @ inverse @ xy.T, s.T @ s - sy @ inverse @ sy.T)


def compute_fid_float64(a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.sum((a.mean(0) - b.mean(0)) ** 2) + compute_bures_float64(np.cov(a.T, bias=True), np.cov(b.T, bias=True))


def make_features(n, p=3, d=40, *, noise=0.5, sample_std=0.4, decay=1.0):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(d, d)) / np.arange(1, d + 1)[:, None] ** decay
    scene = rng.normal(size=(n, d))
    latents = scene + noise * rng.normal(size=(n, d)), scene, scene[:, None] + sample_std * rng.normal(size=(n, p, d))
    return [(latent.reshape(-1, d) @ mixing + 1).reshape(latent.shape).astype(np.float32) for latent in latents]


def make_case(transform):
    return lambda n: [transform(a).astype(np.float32) for a in make_features(n)]


CASES = {
    "plain": make_features,
    "rectified": make_case(lambda a: np.maximum(a - 1, 0)),
    "dead": make_case(lambda a: np.maximum(a - 1, 0) * (np.arange(40) > 4)),
    "constant": make_case(lambda a: np.where(np.arange(40) > 4, a, 0.1)),
    "scales": make_case(lambda a: a * np.logspace(-4, 4, 40)),
    "rectified scales": make_case(lambda a: np.maximum(a - 1, 0) * np.logspace(-4, 4, 40)),
    "offset": make_case(lambda a: a + 1000),
    "duplicates": make_case(lambda a: np.tile(a[..., :20], 2)),
    "collapsed": lambda n: make_features(n, sample_std=0),
    "predictable": lambda n: make_features(n, noise=0.01, sample_std=0.005),
    "ill conditioned": lambda n: make_features(n, decay=1.6),
}


def accumulate_statistics(arrays, batch_size):
    statistics = FeatureStatistics()
    for start in range(0, len(arrays[0]), batch_size):
        statistics.update(*(a[start : start + batch_size] for a in arrays))
    return statistics


def is_cholesky_accurate(x, y, samples):
    factors = [frechet._centre_features(a) for a in (x, y, samples[:, 0])]
    return jax.jit(frechet._condition_by_cholesky)(*factors, x[:0])[0]


def test_matches_the_authors_values(shared_directory):
    cases = runpy.run_path(shared_directory / "checks" / "cfid_cases.py")
    for case, expected in cases["EXPECTED"].items():
        assert float(cfid(*cases["features"](*case)).total) == pytest.approx(expected, rel=1e-4), case


@pytest.mark.parametrize(("example_count", "sample_count"), [(18, 32), (150, 4), (600, 1)])
def test_wide_rectified_features_match_float64_for_any_sample_count(example_count, sample_count):
    arrays = [np.maximum(a, 0) * (np.arange(128) >= 3) for a in make_features(example_count, sample_count, 128)]
    assert float(cfid(*arrays).total) == pytest.approx(sum(compute_cfid_float64(*arrays)), rel=1e-4)


@pytest.mark.parametrize("n", [24, 60, 600])
@pytest.mark.parametrize("case", CASES)
def test_matches_float64(case, n):
    x, y, samples = CASES[case](n)
    mean, cov = compute_cfid_float64(x, y, samples)
    np.testing.assert_allclose(cfid(x, y, samples), [mean + cov, mean, cov], rtol=0, atol=1e-4 * (mean + cov))
    samples = samples.reshape(-1, 40)
    assert float(fid(x, samples)) == pytest.approx(compute_fid_float64(x, samples), rel=1e-4)


def test_regression_error_is_not_counted_as_conditional_variance():
    # x is nearly determined by the difference of two almost equal measurements.
    scene, signal, noise, other_noise = np.random.default_rng(0).normal(size=(4, 600, 1))
    y, x, sample = scene + signal * [0.01, -0.01], signal + 0.02 * noise, signal + 0.02 * other_noise
    assert not is_cholesky_accurate(*(a.astype(np.float32) for a in (x, y, sample[:, None])))


def test_weak_directions_are_aligned():
    rotations = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 200, 200)))[0]
    a, b = (rotations * np.r_[1, np.full(199, 1e-4)]).astype(np.float32)  # two factors of one covariance
    assert frechet._compute_bures_distance(a, b) < 1e-9


def test_parts_follow_the_supplement():
    # A wrong slope on y belongs to the mean part, (1 - 0.5)², and a wrong standard deviation to the other, (2 - 1)².
    y, u, v = np.random.default_rng(0).normal(size=(3, 50_000, 1))
    score = cfid(y + 2 * u, y, (0.5 * y + v)[:, None])
    assert (float(score.mean), float(score.cov)) == pytest.approx((0.25, 1), rel=0.05)


@pytest.mark.parametrize(
    ("case", "is_accurate"),
    [
        ("dead", True),
        ("rectified scales", True),
        ("duplicates", False),
        ("collapsed", False),
        ("ill conditioned", False),
    ],
)
def test_the_fast_path_is_taken_only_when_well_conditioned(case, is_accurate):
    assert is_cholesky_accurate(*CASES[case](600)) == is_accurate


@pytest.mark.usefixtures("float32_precision")
def test_the_fast_path_is_right_across_chunks_and_blocks():
    x, y, samples = (np.maximum(a - 1, 0) for a in make_features(2101, 2, 261))
    x_centred, average, sample_std = frechet._decompose_samples(x, samples, x[0])
    factors = [frechet._centre_features(a) for a in (x_centred, y, average)]
    is_accurate, (_, *covariances) = jax.jit(frechet._condition_by_cholesky)(
        *factors, sample_std / np.sqrt(np.float32(2101))
    )
    assert is_accurate
    assert float(frechet._compute_bures_distance(*covariances)) == pytest.approx(
        compute_cfid_float64(x, y, samples)[1], rel=1e-4
    )


@pytest.mark.parametrize("n", [24, 600])
@pytest.mark.parametrize("case", ["plain", "dead", "scales", "duplicates"])
def test_identical_sets_score_zero(case, n):
    x, y, _ = CASES[case](n)
    for value in (*cfid(x, y, x[:, None].repeat(3, 1)), fid(x, x)):
        assert 0 <= value < 1e-6 * x.var(0).sum()


def test_constant_sets_differ_by_their_means():
    x = np.full((24, 40), 0.1)
    assert cfid(x, x, np.full((24, 3, 40), 0.6)) == pytest.approx((10, 10, 0))


def test_runs_under_jit_in_float32_at_the_highest_precision():
    x, y, samples = make_features(600)
    lowered = jax.jit(lambda *a: (cfid(*a), fid(x, y))).lower(x, y[:, :7], samples)
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    total = lowered.compile()(x, y[:, :7], samples)[0].total
    assert total.dtype == np.float32 and not jax.config.jax_enable_x64
    assert float(total) == pytest.approx(sum(compute_cfid_float64(x, y[:, :7], samples)), rel=1e-4)


@pytest.mark.parametrize(
    "shapes",
    [
        [(9, 4), (9, 4), (9, 4)],
        [(9, 4), (8, 4), (9, 2, 4)],
        [(9, 4), (9, 4), (2, 9, 4)],
        [(9, 4), (9, 4), (9, 2, 5)],
        [(9, 4), (9, 4), (9, 0, 4)],
    ],
)
def test_wrong_shapes_are_rejected(shapes):
    for function in (cfid, FeatureStatistics().update):
        with pytest.raises(ValueError, match=r"\(n, P, d\), got"):
            function(*map(np.ones, shapes))
    with pytest.raises(ValueError, match=r"\(m, d\), got"):
        fid(np.ones(shapes[0]), np.ones(shapes[2][1:] + (3,)))


def test_too_few_examples_are_rejected():
    x, y, samples = make_features(MIN_EXAMPLES - 1)
    statistics = accumulate_statistics([x, y, samples], 4)
    for call in (lambda: cfid(x, y, samples), lambda: fid(x, y), statistics.summary, FeatureStatistics().summary):
        with pytest.raises(ValueError, match=f"at least {MIN_EXAMPLES} examples"):
            call()
    statistics.update(*make_features(1))
    assert statistics.summary()["dimensions"] == 1


def test_a_bad_batch_is_rejected_and_changes_nothing():
    x, y, samples = make_features(600)
    statistics = accumulate_statistics([x, y, samples], 600)
    before = statistics.summary()
    with pytest.raises(ValueError, match="earlier batches"):
        statistics.update(x, y, samples[:, :2])
    with pytest.raises(ValueError, match="NaN"):
        statistics.update(x, y, samples * np.nan)
    assert statistics.summary() == before


@pytest.mark.parametrize("case", CASES)
def test_streaming_matches_float64_in_any_batch_size(case):
    x, y, samples = arrays = CASES[case](600)
    mean, cov = compute_cfid_float64(*arrays)
    summary, *others = (accumulate_statistics(arrays, size).summary() for size in (1, 37, 600))
    assert others == [summary, summary]
    assert summary == {
        "cfid": pytest.approx(mean + cov, rel=1e-4),
        "cfid_mean": pytest.approx(mean, abs=1e-4 * (mean + cov)),
        "cfid_cov": pytest.approx(cov, abs=1e-4 * (mean + cov)),
        "fid": pytest.approx(compute_fid_float64(x, samples.reshape(-1, 40)), rel=1e-4),
        "n": 600,
        "P": 3,
        "dimensions": 40,
        "reduced": False,
    }
    assert {type(value) for value in summary.values()} == {float, int, bool}


def test_streaming_one_sample_per_example():
    arrays = make_features(600, p=1)
    assert accumulate_statistics(arrays, 64).summary()["cfid"] == pytest.approx(
        sum(compute_cfid_float64(*arrays)), rel=1e-4
    )


def test_streaming_memory_does_not_grow():
    small_size, large_size = (
        len(pickle.dumps(accumulate_statistics(make_features(n), 64))) for n in (600, 600 + 20 * 256)
    )
    assert large_size < 1.01 * small_size


def test_streaming_takes_sharded_batches():
    script = """
import jax, numpy as np
from rcgan_jax.metrics.frechet import FeatureStatistics
jax.config.update("jax_num_cpu_devices", 2)
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "data"), jax.P("data"))
batch = [np.random.default_rng(i).random(s, np.float32) for i, s in enumerate([(16, 3), (16, 2), (16, 4, 3)])]
plain, sharded = FeatureStatistics(), FeatureStatistics()
plain.update(*batch)
sharded.update(*jax.device_put(batch, sharding))
assert plain.summary() == sharded.summary()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_small_sets_are_reduced_to_principal_components():
    x, y, samples = make_features(160)
    assert not accumulate_statistics([x, y, samples], 50).summary()["reduced"]
    x, y, samples = x[1:], y[1:], samples[1:]
    summary = accumulate_statistics([x, y, samples], 50).summary()
    assert (summary["reduced"], summary["dimensions"]) == (True, 19)
    x_axes, y_axes = (np.linalg.eigh(np.cov(a.T))[1][:, -19:] for a in (x, y))
    assert summary["cfid"] == pytest.approx(
        sum(compute_cfid_float64(x @ x_axes, y @ y_axes, samples @ x_axes)), rel=1e-4
    )


@pytest.mark.parametrize("decay", [0, 1])
@pytest.mark.parametrize("n", [48, 192])
def test_small_sets_rank_a_true_sampler_above_a_collapsed_one(n, decay):
    true, collapsed = (make_features(n, 8, 512, noise=1, sample_std=sample_std, decay=decay) for sample_std in (1, 0))
    assert cfid(*collapsed).total < cfid(*true).total  # the bias that the reduction avoids
    assert accumulate_statistics(true, 16).summary()["cfid"] < accumulate_statistics(collapsed, 16).summary()["cfid"]


def test_merged_statistics_are_those_of_all_the_examples():
    rng = np.random.default_rng(0)
    x = 5 + rng.standard_normal((90, 6))
    parts = x, x[:, :3] + rng.standard_normal((90, 3)), x[:, None] + rng.standard_normal((90, 4, 6))
    combined, first, second = (FeatureStatistics() for _ in range(3))
    combined.update(*parts)
    first.update(*(part[:50] for part in parts))
    second.update(*(part[50:] for part in parts))
    first.merge_state(second.get_state())
    first.merge_state(FeatureStatistics().get_state())
    assert first.summary() == pytest.approx(combined.summary(), rel=1e-4)
