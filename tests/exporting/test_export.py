import json
import shutil
import subprocess
import sys

import huggingface_hub
import jax
import numpy as np
import pytest
from helpers import (
    FORMAT_1_DIRECTORY,
    SMALL_GAUSSIAN,
    assert_rejected,
    compute_relative_error,
    format_flags,
    make_equispaced_mask,
    run_cli,
    sample_complex_normal,
)

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.physics import MulticoilMRI

JAX_ONLY_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["rcgan_jax", "flax", "optax", "ml_collections"]))  # importing these now fails
import jax, numpy as np
program = jax.export.deserialize(bytearray(open("export/sampler.jaxexport", "rb").read()))
assert program.platforms == ("cpu", "cuda", "tpu")
y, mask = np.load("inputs.npz").values()
np.savez("outputs.npz", program.call(7, y, mask), program.call(7, y[:1], mask[:1]))
"""


def assert_same_weights(a, b):
    jax.tree.map(np.testing.assert_array_equal, rcgan_jax.load(a).params, rcgan_jax.load(b).params)


def test_an_export_contains_only_the_sampler_and_no_data(mri_run, scan_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_cli("export", mri_run, "--out", "model") == 0
    assert_same_weights("model", mri_run)
    assert set(runs.read_arrays("model")) == {"params", "sd_weights"}
    description_text = (tmp_path / "model" / runs.DESCRIPTION_FILE).read_text()
    assert str(scan_directory) not in description_text and ".h5" not in description_text
    assert_rejected(capsys, run_cli("evaluate", "model"), "--data")
    assert run_cli("evaluate", "model", "--data", scan_directory / "multicoil_holdout") == 0
    assert json.loads((tmp_path / "model_evaluation" / runs.METRICS_FILE).read_text())["examples"] == 16
    assert {path.name for path in (tmp_path / "model").iterdir()} == {runs.DESCRIPTION_FILE, runs.SAMPLER_FILE}


def test_an_export_replaces_only_an_export_and_cannot_be_resumed(tmp_path, capsys):
    run = shutil.copytree(FORMAT_1_DIRECTORY / "gaussian", tmp_path / "run")
    assert_rejected(capsys, run_cli("export", FORMAT_1_DIRECTORY / "mri", "--out", run), "will not be overwritten")
    assert_same_weights(run, FORMAT_1_DIRECTORY / "gaussian")
    out = tmp_path / "out"
    assert run_cli("export", run, "--out", out, "--stablehlo", "--num-samples", 3) == 0
    program = jax.export.deserialize(bytearray((out / "sampler.jaxexport").read_bytes()))
    assert b".py" not in (out / "sampler.jaxexport").read_bytes()  # source locations hold the installation path
    y = np.ones((2, program.in_avals[1].shape[1]), np.float32)
    np.testing.assert_allclose(program.call(1, y), rcgan_jax.load(run).sample(jax.random.key(1), y, None, 3), atol=1e-5)
    assert run_cli("export", FORMAT_1_DIRECTORY / "mri", "--out", out) == 0
    assert not (out / "sampler.jaxexport").exists()
    assert_rejected(
        capsys, run_cli("train", "--config", "gaussian", "--workdir", out, *format_flags(SMALL_GAUSSIAN)), "init_from"
    )


@pytest.mark.slow
def test_the_stablehlo_program_gives_the_same_samples_with_jax_alone(tmp_path):
    options = ("--stablehlo", "--num-samples", 2, "--shape", 18, 16, 6)
    assert run_cli("export", FORMAT_1_DIRECTORY / "mri", "--out", tmp_path / "export", *options) == 0
    op = MulticoilMRI(np.stack([make_equispaced_mask(16, spacing, 6)[None] for spacing in (2, 3, 4)]))
    y = op.apply(sample_complex_normal(0, 3, 18, 16, 6))
    np.savez(tmp_path / "inputs.npz", y, op.mask)
    subprocess.run([sys.executable, "-c", JAX_ONLY_SCRIPT], cwd=tmp_path, check=True)
    three, one = np.load(tmp_path / "outputs.npz").values()
    expected = rcgan_jax.load(FORMAT_1_DIRECTORY / "mri").sample(jax.random.key(7), y, op, 2)
    assert compute_relative_error(three, expected) < 1e-5 and compute_relative_error(one, expected[:1]) < 1e-5


def test_a_repository_id_is_fetched_only_with_the_hf_prefix(tmp_path, monkeypatch):
    requests = []

    def download_snapshot(repository, revision, allow_patterns):
        requests.append((repository, revision, sorted(allow_patterns)))
        if repository != "lab/knees":
            raise OSError("not found")
        return str(FORMAT_1_DIRECTORY / "mri")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    monkeypatch.chdir(tmp_path)
    assert_same_weights("hf://lab/knees@v2", FORMAT_1_DIRECTORY / "mri")
    assert requests == [("lab/knees", "v2", [runs.DESCRIPTION_FILE, runs.SAMPLER_FILE])]
    with pytest.raises(InputError, match="cannot be downloaded from Hugging Face"):
        rcgan_jax.load("hf://lab/brains")
    with pytest.raises(InputError, match="lab/knees: no such run; .* hf://"):
        rcgan_jax.load("lab/knees")
    (tmp_path / "runs").mkdir()
    for local in ("runs/misspelt", "./lab/knees", tmp_path.relative_to(tmp_path) / "lab/knees"):
        with pytest.raises(InputError, match="no such run$"):
            rcgan_jax.load(local)
    assert len(requests) == 2
