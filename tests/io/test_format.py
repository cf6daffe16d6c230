"""Stored runs of every released format must keep opening. Never regenerate these fixtures."""

import json
import shutil

import jax
import numpy as np
import pytest
from helpers import FORMAT_1_DIRECTORY, compute_relative_error, make_equispaced_mask
from safetensors.numpy import load_file

import rcgan_jax
from rcgan_jax.io import runs
from rcgan_jax.physics import MulticoilMRI


def test_an_mri_run_of_format_1_gives_its_stored_samples():
    stored = np.load(FORMAT_1_DIRECTORY / "mri_samples.npz")
    samples = rcgan_jax.load(FORMAT_1_DIRECTORY / "mri").sample(
        jax.random.key(0), stored["y"], MulticoilMRI(make_equispaced_mask(16)), 2
    )
    assert compute_relative_error(samples, stored["samples"]) < 1e-3


@pytest.mark.parametrize("export", sorted((FORMAT_1_DIRECTORY / "methods").iterdir()), ids=lambda path: path.name)
@pytest.mark.usefixtures("float32_precision")
def test_each_networks_export_of_format_1_gives_its_stored_images(export):
    """Released versions wrote these, narrow and with seeded weights."""
    stored = np.load(export / "answer.npz")
    op = MulticoilMRI(make_equispaced_mask(16)) if stored["y"].shape[-1] == 2 else None
    images = rcgan_jax.load(export).draw_images(jax.random.key(0), stored["y"], op, 2)
    assert compute_relative_error(images, stored["images"]) < 1e-3


def test_a_run_of_format_1_resumes(tmp_path):
    run = shutil.copytree(FORMAT_1_DIRECTORY / "gaussian", tmp_path / "run")
    config, before = runs.read_description(run).config, runs.read_history(run)
    config.train.steps += 10
    rcgan_jax.train(config, run, report=False)
    after = runs.read_history(run)
    assert after[: len(before)] == before and after[-1]["step"] == 50
    assert after[-1]["validation/crps"] <= before[-1]["validation/crps"]


def read_scalars(directory):
    """The values in metrics.jsonl by (step, name), without the elapsed time."""
    records = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return {(record["step"], name): value for record in records for name, value in record.items() if name != "seconds"}


@pytest.mark.parametrize(
    "method",
    ["rcgan", "dual_domain", "supervised", *(pytest.param(name, marks=pytest.mark.slow) for name in ("supn", "score"))],
)
@pytest.mark.usefixtures("float32_precision")
def test_an_interrupted_run_of_format_1_resumes_by_its_original_command_to_the_stored_result(method, tmp_path):
    """`run/` is the `train` command of command.json, interrupted at step 4 of 8, with `data.path` cleared.

    `resumed/` is what the same release wrote on resuming it. The named config supplies every other setting, so a
    changed default must not change the result.
    """
    fixture = FORMAT_1_DIRECTORY / "resumable" / method
    command = json.loads((fixture / "command.json").read_text())
    overrides = command["overrides"] | {"data.path": str(FORMAT_1_DIRECTORY / "simulated_data" / command["data"])}
    run = shutil.copytree(fixture / "run", tmp_path / "run")
    rcgan_jax.train(rcgan_jax.get_config(command["config"], overrides), run, report=False)

    # Training from step 0 would give the same result, but would not log step 3 at its stored time.
    assert (run / "metrics.jsonl").read_text().startswith((fixture / "run/metrics.jsonl").read_text())
    scalars, expected_scalars = read_scalars(run), read_scalars(fixture / "resumed")
    for key, expected in expected_scalars.items():
        # Coverage counts pixels, so a rounding error can change it by a whole pixel.
        absolute_tolerance = 0.02 if "coverage" in key[1] else 1e-6
        assert scalars[key] == pytest.approx(expected, rel=1e-3, abs=absolute_tolerance), key
    weights, expected_weights = (load_file(path / "sampler.safetensors") for path in (run, fixture / "resumed"))
    assert weights.keys() == expected_weights.keys()
    for name, expected in expected_weights.items():
        np.testing.assert_allclose(weights[name], expected, rtol=0, atol=1e-4, err_msg=name)
