import json

import h5py
import jax
import numpy as np
import pytest
from helpers import (
    FORMAT_1_DIRECTORY,
    SMALL_MRI,
    assert_rejected,
    compute_centred_fft2,
    compute_relative_error,
    format_flags,
    make_equispaced_mask,
    read_untimed_history,
    run_cli,
    sample_complex_normal,
    write_scan,
)
from PIL import Image
from rcgan_jax.configs.supn_tiny import use_supn
from scipy.ndimage import gaussian_filter
from skimage.transform import radon

import rcgan_jax
from rcgan_jax import metrics
from rcgan_jax.data import pipeline
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.methods import build_method
from rcgan_jax.physics import BlockSensing
from rcgan_jax.physics.simulation import simulate_kspace, simulate_phantom
from rcgan_jax.problems import build_problem
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.training.loop import TrainingPrograms

SMALL = {
    "data.size": 16,
    "data.overlap": 4,
    "operator.side": 8,
    "generator.stages": 3,
    "generator.width": 12,
    "optimizer.name": "adam",
    "train.steps": 1000,
    "train.batch_size": 4,
    "validation.every": 500,
    "validation.examples": 16,
    "adaptation.learning_rate": 1e-3,
}


def make_smooth_images(seed, *shape):
    values = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 2.5, axes=(-2, -1))
    return (0.5 + 0.17 * values / values.std()).clip(0, 1).astype(np.float32)


def save_image(path, image):
    Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(path)
    return path


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for seed in range(12):
        save_image(directory / f"{seed}.png", make_smooth_images(seed, 40, 48))
    return directory


@pytest.fixture(scope="module")
def run(image_directory, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "blocks"
    assert (
        run_cli(
            "train",
            "--config",
            "dual_domain_tiny",
            "--workdir",
            run,
            *format_flags(SMALL | {"data.path": image_directory}),
        )
        == 0
    )
    return run


def build_problem_and_method(config):
    problem = build_problem(config)
    problem.prepare_data()
    return problem, build_method(
        config, problem.view, problem.groups, problem.operator, DataParallelMesh.from_devices()
    )


def test_the_step_receives_no_clean_image_and_each_example_keeps_its_noise(image_directory):
    config = rcgan_jax.get_config("dual_domain_tiny", SMALL | {"data.path": str(image_directory), "data.noise": 0.1})
    (problem, method), mesh, received = build_problem_and_method(config), DataParallelMesh.from_devices(), []
    step = method.train_step
    method.train_step = lambda state, key, batch: received.append(batch) or step(state, key, batch)
    size = problem.training_size()
    first, second = pipeline.make_training_batches(
        problem, 0, size, range(2), mesh.batch_sharding, method.requires_ground_truth
    )
    programs = TrainingPrograms(method, config, mesh, first)
    programs.step.eval_shape(programs.shapes, first)
    (batch,) = received
    assert batch.x is None and [leaf.shape for leaf in jax.tree.leaves(batch)] == [(size, 2, 2, 1, 16), (size,)]
    assert first.noise.any() and not np.array_equal(first.noise, second.noise)  # the order differs
    np.testing.assert_array_equal(*(np.sort(epoch.noise, axis=None) for epoch in (first, second)))


def test_it_learns_from_measurements_alone_and_claims_no_uncertainty(run, capsys):
    assert run_cli("evaluate", run) == 0
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["psnr"] > 26 > 12 > scores["psnr_input"] and 0.8 < scores["ssim"] < 1
    assert not {"gain_db", "coverage_90", "apsd", "crps", "averages"} & set(scores)
    output = (capsys.readouterr().out + (run / "report.html").read_text()).lower()
    assert not any(word in output for word in ("coverage", "calibrated", "standard deviation", "true sampler"))
    validations = [record["validation/psnr"] for record in read_untimed_history(run) if "validation/psnr" in record]
    assert runs.read_checkpoint_metadata(run)["score"] == max(validations)


def test_in_python_it_reconstructs_and_rejects_sampling(run, tmp_path):
    rcgan_jax.export(run, tmp_path)
    sampler = rcgan_jax.load(tmp_path)
    assert sampler.op == BlockSensing.gaussian(0.25, 8)
    y = sampler.op.apply(make_smooth_images(20, 2, 16, 24)[..., None])
    assert compute_relative_error(sampler.op.apply(jax.jit(lambda s, y: s.reconstruct(y))(sampler, y)), y) < 1e-5
    with pytest.raises(InputError, match="one estimate"):
        sampler.sample(jax.random.key(0), y)


def test_adaptation_restarts_for_each_image_and_helps_under_another_operator(run):
    x, op = make_smooth_images(21, 2, 32, 32)[..., None], BlockSensing.gaussian(0.5, 8, seed=1)
    y, adapting = op.apply(x), rcgan_jax.load(run, adapt_steps=60)
    plain, adapted = rcgan_jax.load(run).reconstruct(y, op), adapting.reconstruct(y, op)
    assert compute_relative_error(adapting.replace(steps=0).reconstruct(y, op), plain) < 1e-5
    np.testing.assert_array_equal(adapting.reconstruct(y[::-1], op)[::-1], adapted)
    assert (metrics.psnr(x, adapted) > metrics.psnr(x, plain) + 0.5).all()


def test_the_steps_shorten_under_more_measurements_than_in_training(run):
    x, op, sampler = (
        make_smooth_images(21, 2, 32, 32)[..., None],
        BlockSensing.gaussian(0.5, 8, seed=1),
        rcgan_jax.load(run),
    )
    assert sampler.params["ratio"] == 0.25
    undamped = sampler.replace(params=sampler.params | {"ratio": 2 * sampler.params["ratio"]})
    with_damping, without = (metrics.psnr(x, variant.reconstruct(op.apply(x), op)) for variant in (sampler, undamped))
    assert (with_damping > without + 3).all()


def test_sample_writes_one_estimate_at_the_images_own_size(run, tmp_path, tmp_path_factory, capsys):
    image_path = save_image(tmp_path_factory.mktemp("odd") / "0.png", make_smooth_images(22, 37, 45))
    assert run_cli("sample", run, image_path, "--out", tmp_path / "a.h5") == 0
    assert "simulated" in capsys.readouterr().err
    with h5py.File(tmp_path / "a.h5") as file:
        assert list(file) == ["reconstruction"]
        estimate = file["reconstruction"][:]
    truth = np.asarray(Image.open(image_path), np.float32)[None]
    assert metrics.psnr(truth, estimate, 255) > 24
    for name in ("b.png", "c.npy"):
        assert run_cli("sample", run, image_path, "--out", tmp_path / name) == 0
    assert np.abs(np.asarray(Image.open(tmp_path / "b.png")) - estimate.clip(0, 255)).max() <= 0.5
    np.testing.assert_array_equal(np.load(tmp_path / "c.npy"), estimate)

    np.save(
        tmp_path / "y.npy", rcgan_jax.load(run).op.apply(np.pad(truth / 255, ((0, 0), (0, 3), (0, 3)))[..., None])[0]
    )
    assert run_cli("sample", run, tmp_path / "y.npy", "--out", tmp_path / "d.npy") == 0
    assert compute_relative_error(255 * np.load(tmp_path / "d.npy")[:, :37, :45], estimate) < 1e-4
    assert {path.name for path in tmp_path.iterdir()} == {"a.h5", "b.png", "c.npy", "c_warnings.npy", "y.npy", "d.npy"}


def test_evaluate_adapts_under_an_operator_that_is_named_afterwards(run, tmp_path):
    def evaluate_run(*arguments):
        assert run_cli("evaluate", run, "--out", tmp_path / "m.json", "--config.operator.ratio=0.5", *arguments) == 0
        return json.loads((tmp_path / "m.json").read_text())

    plain, adapted = evaluate_run(), evaluate_run("--adapt-steps", 40)
    trained = rcgan_jax.evaluate(run, report=False)
    assert plain["psnr_input"] > trained["psnr_input"] + 1
    assert adapted["psnr"] > max(plain["psnr"], trained["psnr"]) + 1
    assert adapted["adapt_steps"] == 40


@pytest.mark.slow
def test_undersampled_scans_train_and_choose_a_checkpoint_with_no_truth(tmp_path, capsys):
    for index, width in enumerate((32, 36, 30, 32, 32, 32)):
        kspace = simulate_kspace(np.random.default_rng(index), 4, 4 + 2 * (index % 2), width)
        write_scan(tmp_path / "full" / f"{index}.h5", kspace)
        write_scan(tmp_path / "scans" / f"{index}.h5", kspace * make_equispaced_mask(width, 3, 8))
    settings = {key: value for key, value in SMALL_MRI.items() if key.startswith(("data.", "optimizer."))}
    settings |= {"data.path": tmp_path / "scans", "generator.widths": (8,), "generator.stages": 1, "train.steps": 200}
    assert (
        run_cli("train", "--config", "dual_domain_scans_tiny", "--workdir", tmp_path / "run", *format_flags(settings))
        == 0
    )
    logged = {
        key for record in read_untimed_history(tmp_path / "run") for key in record if key.startswith("validation/")
    }
    assert logged == {"validation/held_out_db"} and runs.read_checkpoint_metadata(tmp_path / "run")["score"] > 3
    held_out_scores = rcgan_jax.evaluate(tmp_path / "run")
    assert (
        held_out_scores["held_out_db"] > 3
        and "psnr" not in held_out_scores
        and "held-out test" in held_out_scores["split"]
    )
    held_out = runs.read_description(tmp_path / "run").splits["test"][0]
    scores = rcgan_jax.evaluate(tmp_path / "run", tmp_path / "scans" / held_out, truth=tmp_path / "full", report=False)
    assert scores["psnr"] > scores["psnr_input"] + 3


@pytest.mark.parametrize("two_dimensional", [False, True])
def test_undersampled_scans_of_other_sizes_keep_their_own_kspace_and_mask(tmp_path, two_dimensional):
    rng = np.random.default_rng(0)
    for index, (height, width) in enumerate([(13, 20), (20, 13)]):
        mask = rng.random((height if two_dimensional else 1, width)) < 0.6
        mask[..., [0, width // 2, -1]] = True
        write_scan(tmp_path / f"{index}.h5", sample_complex_normal(index, 1, 2, height, width) * mask)
    settings = {"data.path": str(tmp_path), "data.size": 16, "mask.two_dimensional": two_dimensional}
    problem = build_problem(rcgan_jax.get_config("dual_domain_scans_tiny", settings))
    problem.prepare_data()
    for example in (problem.training_example(0, rng), problem.validation_set()[0]):
        kspace = np.abs(compute_centred_fft2(example.y[..., 0], (0, 1)))
        unknown = ~np.broadcast_to(example.op.mask, (16, 16))
        assert example.x is None and 0.1 < unknown.mean() < 0.6 and kspace[unknown].max() < 1e-5
        assert np.mean(kspace[~unknown] > 1e-4) > 0.6  # the rest are known zeros


def test_bad_requests_are_rejected(run, image_directory, scan_directory, tmp_path, capsys):
    assert_rejected(capsys, run_cli("evaluate", FORMAT_1_DIRECTORY / "mri", "--adapt-steps", 5), "dual-domain")
    assert_rejected(capsys, run_cli("evaluate", run, "--adapt-steps", -1), "--adapt-steps")
    assert_rejected(capsys, run_cli("evaluate", run, "--config.generator.width=4"), "fixed by training")
    divergent_flags = (
        "--adapt-steps",
        20,
        "--config.adaptation.learning_rate=1e9",
        "--out",
        tmp_path / "run" / "x.png",
    )
    assert_rejected(capsys, run_cli("sample", run, image_directory / "0.png", *divergent_flags), "diverged")
    np.save(tmp_path / "m.npy", np.ones((10, 64)))
    train = ("train", "--workdir", tmp_path / "run", f"--config.data.path={image_directory}", "--config")
    assert_rejected(
        capsys,
        run_cli(*train, "dual_domain_tiny", f"--config.operator.file={tmp_path / 'm.npy'}"),
        "m.npy",
        "orthonormal",
    )
    assert_rejected(capsys, run_cli(*train, "dual_domain_tiny", "--config.data.size=40"), "multiple")
    assert_rejected(capsys, run_cli(*train, "dual_domain_tiny+ohayon"), "rcgan")
    status = run_cli(*train, "dual_domain_mri", f"--config.data.path={scan_directory / 'multicoil_val'}")
    assert_rejected(capsys, status, "dual_domain_scans")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["compressive", "radial_mri", "ct"])
def test_the_operators_serve_rcgan_and_supn_too(name, image_directory):
    """Traced, not run: each step and sampler accepts the operator's shapes and types."""
    settings = {"data.path": str(image_directory), "data.size": 33, "data.noise": 0.01, "generator.stages": 1}
    for transform in (lambda config: config, use_supn):
        problem, method = build_problem_and_method(transform(rcgan_jax.get_config(name, settings)))

        def step_and_sample(batch, key, method=method):
            state, _ = method.train_step(method.init_state(key, batch), key, batch)
            return method.get_sampler(state).sample(key, batch.compute_measurement(), batch.op, 2)

        samples = jax.eval_shape(step_and_sample, problem.get_example_batch(), jax.random.key(0))
        assert (samples.shape, samples.dtype) == ((1, 2, 33, 33, 1), np.float32)


def test_a_mask_file_is_read_with_zero_frequency_in_the_middle_or_the_corner(tmp_path):
    mask = rcgan_jax.physics.masks.make_radial_mask(32, 0.3)
    for stored in (mask, np.fft.ifftshift(mask)):
        np.save(tmp_path / "mask.npy", stored)
        config = rcgan_jax.get_config("dual_domain_mri", {"data.size": 32, "operator.file": str(tmp_path / "mask.npy")})
        np.testing.assert_array_equal(build_problem(config).operator.mask, mask)


@pytest.mark.slow
def test_ct_beats_filtered_back_projection_and_reads_scikit_images_sinograms(tmp_path):
    images = np.abs([simulate_phantom(np.random.default_rng(seed), 32) for seed in range(40)]).clip(0, 1)
    np.save(tmp_path / "images.npy", images.astype("f4"))
    settings = {"data.path": tmp_path / "images.npy", "data.size": 32, "operator.angles": 12, "optimizer.name": "adam"}
    assert run_cli("train", "--config", "dual_domain_ct", "--workdir", tmp_path / "run", *format_flags(settings)) == 0
    scores = rcgan_jax.evaluate(tmp_path / "run", report=False)
    assert scores["psnr"] > scores["psnr_input"] + 2
    np.save(tmp_path / "sinogram.npy", radon(images[0].astype(float), np.arange(12) * 15, circle=False))
    assert run_cli("sample", tmp_path / "run", tmp_path / "sinogram.npy", "--out", tmp_path / "x.npy") == 0
    assert metrics.psnr(images[:1], np.load(tmp_path / "x.npy")) > scores["psnr_input"]
