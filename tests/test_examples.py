"""The code that the manual shows."""

import re
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import compute_relative_error, make_equispaced_mask, sample_complex_normal

import rcgan_jax
from rcgan_jax import conformal, posterior
from rcgan_jax.physics import Masking, MulticoilMRI, root_sum_of_squares, views

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_samples_cover_both_modes_and_not_their_mean(tmp_path):
    example = ROOT / "examples/two_bars.py"
    sampler = rcgan_jax.train(rcgan_jax.get_config(str(example)), tmp_path, report=False)
    namespace = runpy.run_path(str(example))
    modes = np.maximum([namespace["BAR"], namespace["BAR"].T], 0.1)[..., None]
    op = Masking(namespace["SEEN"])
    samples = sampler.sample(jax.random.key(0), op.apply(modes[:1]), op, num_samples=400)
    distances = np.linalg.norm((samples - modes[:, None]).reshape(2, 400, -1), axis=-1)
    # The mean of the modes is at half their distance from each.
    fractions = np.mean(distances < 0.25 * np.linalg.norm(modes[0] - modes[1]), axis=1)
    assert fractions.min() > 0.4 and fractions.sum() > 0.95


def run_page(name):
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, namespace)
    return namespace


def measure_held_out_coverage(namespace):
    """Calibrate as python.md does, but on 200 examples, and return the coverage on 200 others."""
    sampler, op, brightness = namespace["sampler"], namespace["op"], namespace["brightness"]
    truths, summaries = [], []
    for data_key, sample_key in jax.random.split(jax.random.key(2), (20, 2)):
        x = jax.random.normal(data_key, namespace["x"].shape, "complex64")  # 20 examples
        truths.append(jax.vmap(brightness)(root_sum_of_squares(x)))
        summaries.append(posterior.summarise(sampler, sample_key, op.apply(x), op, brightness, view=views.rss))
    calibration = conformal.calibrate(truths[:10], summaries[:10], level=0.9)
    low, high = np.stack([calibration.interval(summary) for summary in summaries[10:]], axis=1)
    return np.mean((low <= np.stack(truths[10:])) & (np.stack(truths[10:]) <= high))


@pytest.mark.slow
def test_the_python_and_export_pages_run(mri_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(mri_run, "runs/demo")
    namespace = run_page("python.md")
    np.testing.assert_allclose(namespace["op"].apply(namespace["samples"][:, 3]), namespace["y"], atol=1e-4)
    assert (
        np.sum((namespace["low"] <= namespace["truth"] + 1e-6) & (namespace["truth"] - 1e-6 <= namespace["high"])) == 19
    )
    assert measure_held_out_coverage(namespace) == pytest.approx(0.9, abs=0.09)  # three standard errors
    assert namespace["probability"].shape == (20,) and namespace["directions"].vectors.shape == (20, 3, 32, 32)
    program, op = run_page("export.md")["program"], MulticoilMRI(np.tile(make_equispaced_mask(16), (3, 1, 1)))
    y = op.apply(sample_complex_normal(0, 3, 16, 16, 2))
    expected = namespace["sampler"].sample(jax.random.key(5), y, op, num_samples=2)
    assert (
        compute_relative_error(program.call(5, y, op.mask), expected) < 1e-3 < compute_relative_error(expected[:, 0], y)
    )
