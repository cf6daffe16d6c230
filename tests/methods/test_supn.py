"""SUPN as a method: training, the commands, and the explicit posterior of a run."""

import json
import shutil

import h5py
import jax
import numpy as np
import pytest
from helpers import compute_relative_error, format_flags, make_equispaced_mask, sample_complex_normal, write_scan
from rcgan_jax.configs.supn_tiny import use_supn
from test_examples import run_page

import rcgan_jax
from rcgan_jax import supn
from rcgan_jax.batch import Batch
from rcgan_jax.cli.main import main
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.io.scans import read_scan
from rcgan_jax.methods.supn import Supn, compute_std_correction
from rcgan_jax.metrics import gain_db
from rcgan_jax.physics import Masking, MulticoilMRI, views
from rcgan_jax.runtime.mesh import DataParallelMesh

KEY = jax.random.key(0)
SMALL_VAE = {"generator.vae.widths": (8,), "generator.vae.radius": 1, "optimizer.name": "adam"}
SMALL_SUPN = SMALL_VAE | {
    "data.size": 32,
    "data.diversify": False,
    "mask.centre": (0.2, 0.25),
    "mask.acceleration": (2.0, 3.0),
    "mask.ranges": 1,
    "generator.fits.alternating.rounds": 4,
    "optimizer.learning_rate": 1e-2,
    "train.steps": 150,
    "validation.every": 70,
    "validation.examples": 8,
}


def build_supn_method(config):
    return Supn(config, views.rss, ["all"], None, DataParallelMesh.from_devices())


@pytest.fixture(scope="module")
def run(scan_directory, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "supn"
    settings = format_flags(SMALL_SUPN | {"data.path": scan_directory})
    assert main(["train", "--config", "supn_tiny", "--workdir", str(run), *settings]) == 0
    return run


@pytest.mark.slow
def test_a_short_run_beats_zero_filling_and_reports_its_covariance(run, tmp_path):
    assert main(["evaluate", str(run), "--out", str(tmp_path / "metrics.json")]) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["psnr"] > scores["psnr_input"] + 5
    assert scores["coverage_90_object"] == pytest.approx(0.9, abs=0.05)
    page = (run / runs.REPORT_FILE).read_text()
    assert "Covariance rows" in page and "True and modelled residuals" in page


@pytest.mark.slow
def test_samples_do_not_depend_on_what_was_not_measured(run, scan_directory, tmp_path):
    with h5py.File(next((scan_directory / "multicoil_val").iterdir())) as file:
        kspace, mask = file["kspace"][:1], make_equispaced_mask(32)
    outputs = []
    for name, unmeasured in {"true": kspace, "other": sample_complex_normal(0, *kspace.shape)}.items():
        scan = write_scan(tmp_path / f"{name}.h5", np.where(mask, kspace, unmeasured), mask=mask)
        assert main(["sample", str(run), str(scan), "--out", str(tmp_path / "out.h5"), "--num-samples", "2"]) == 0
        with h5py.File(tmp_path / "out.h5") as file:
            outputs.append(file["samples"][:])
    assert outputs[0].std(axis=1).min() > 0
    assert compute_relative_error(*outputs) < 1e-3


@pytest.mark.slow
def test_the_explicit_posterior_is_that_of_the_samples_for_any_operator(run):
    """Here a mask on the pixels of an odd-sized image, with the same prior."""
    sampler = rcgan_jax.load(run)
    sampler = sampler.replace(generator=sampler.generator.clone(virtual_coils=None, noise=0.05), data_consistency=False)
    op = Masking(np.float32(np.random.default_rng(0).random((5, 7, 1)) < 0.5))
    y = op.apply(sample_complex_normal(0, 1, 5, 7, 1))

    @jax.jit
    def compute_posterior_and_samples(y):
        posterior = supn.fit_posterior(sampler, y, op)
        samples = supn.modelled_image(sampler, sampler.sample(KEY, y, op, 1024)[0], y, op)
        return posterior.mean[0], posterior.covariance_row((2, 3, 0))[0], samples

    mean, row, samples = jax.device_get(compute_posterior_and_samples(y))
    assert np.abs((samples.mean(axis=0) - mean) / samples.std(axis=0)).max() < 0.15
    assert samples[:, 2, 3, 0].var() == pytest.approx(row[2, 3, 0], rel=0.15)


def test_the_first_stage_freezes_the_covariance_and_the_second_resets_the_optimizer():
    config = use_supn(rcgan_jax.get_config("gaussian"))
    config.update_from_flattened_dict(SMALL_VAE | {"train.steps": 4, "optimizer.first_stage": 0.5})
    method, batch = (
        build_supn_method(config),
        Batch(sample_complex_normal(0, 1, 4, 4, 1).real, Masking(np.ones(1)), group=np.zeros(1)),
    )
    states, step = [jax.jit(method.init_state)(jax.random.key(0, impl="rbg"), batch)], jax.jit(method.train_step)
    for _ in range(3):
        states.append(step(jax.device_get(states[-1]), KEY, batch)[0])
    # For each of four pixels, the last layer gives the mean and then U's five maps.
    is_updated = [np.reshape(state.params["decoder"]["Dense_0"]["bias"], (4, 6)) != 0 for state in states]
    assert is_updated[2][:, 0].all() and not is_updated[2][:, 1:].any() and is_updated[3][:, 1].all()
    counts = {int(leaf) for leaf in jax.tree.leaves(states[3].optimizer_state) if leaf.dtype == np.int32}
    assert counts == {1}


def test_the_papers_vae_has_its_sizes_and_lowers_for_cuda(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    vae, x = build_supn_method(rcgan_jax.get_config("supn_paper")).generator.vae, np.zeros((1, 128, 132, 2), "f")

    def encode_and_decode(vae):
        z = vae.encode(x)[0]
        return z, vae.decode(z, x.shape[1:])

    traced = jax.jit(lambda: vae.init_with_output(jax.random.key(0, impl="rbg"), method=encode_and_decode)).trace()
    (z, prior), variables = traced.lower(lowering_platforms=("cuda",)).out_info
    assert z.shape == (1, 200) and prior.factor.weights.shape == (1, 41, 128, 132, 2)
    assert variables["params"]["encoder"]["Dense_0"]["kernel"].shape == (4 * 4 * 256, 200)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((prior, variables))} == {"float32"}


def test_the_std_scale_is_tuned_in_one_update():
    truth, *samples = np.random.default_rng(0).standard_normal((9, 1, 20_000))
    assert compute_std_correction(float(gain_db(truth, 0.7 * np.stack(samples, axis=1)))) == pytest.approx(
        1 / 0.7, rel=0.02
    )


@pytest.mark.parametrize(
    ("key", "value"), [("generator.fit", "exact"), ("generator.vae.latents", 0), ("optimizer.first_stage", 1.0)]
)
def test_bad_settings_are_named(key, value):
    with pytest.raises(InputError, match=key.rsplit(".")[-1]):
        build_supn_method(rcgan_jax.get_config("supn_tiny", {key: value}))


def test_another_method_has_no_explicit_posterior():
    sampler = rcgan_jax.Sampler.from_config(rcgan_jax.get_config("mri_tiny"), {}, None)
    with pytest.raises(InputError, match="not a SUPN run"):
        supn.fit_posterior(sampler, sample_complex_normal(0, 1, 8, 8, 1), MulticoilMRI(np.ones(8)))


@pytest.mark.slow
def test_the_manuals_example_runs(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "runs/supn")
    names = run_page("supn.md")
    assert float(names["row"][0, 16, 16, 0]) == pytest.approx(float(names["variance"][0, 16, 16, 0]), rel=0.3)
    assert np.isfinite(names["sparse"].entropy())


@pytest.mark.slow
def test_a_fit_is_invariant_to_batch_index_and_scale(run, scan_directory):
    sampler, op = rcgan_jax.load(run), MulticoilMRI(make_equispaced_mask(32))
    x = read_scan(next((scan_directory / "multicoil_val").iterdir())).compute_ground_truth(32)[0]
    y = np.asarray(op.apply(np.stack([x[0], x[1], 1e-5 * x[0], 0 * x[0]])))
    keys = jax.numpy.broadcast_to(KEY, 4)
    samples = sampler.sample(keys, y, op, 2)
    assert compute_relative_error(1e5 * samples[2], samples[0]) < 2e-3
    assert not samples[3].any()


@pytest.mark.slow
def test_a_narrow_version_of_the_papers_config_learns(scan_directory, tmp_path):
    sizes = {"data.size": 32, "generator.vae.widths": (8, 8, 8), "generator.vae.latents": 8, "generator.vae.radius": 1}
    schedule = {"train.steps": 900, "train.batch_size": 2, "train.log_every": 100, "validation.examples": 3}
    config = rcgan_jax.get_config("supn_paper", sizes | schedule | {"data.path": str(scan_directory)})
    rcgan_jax.train(config, tmp_path, report=False)
    history = runs.read_history(tmp_path)
    losses = [record["train/reconstruction"] for record in history if "train/reconstruction" in record]
    assert losses[-1] < losses[0] and history[-1]["validation/psnr"] > 15
