"""Methods, generators and critics from a user's config file, and the registries that they extend."""

import re
import shutil
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
from helpers import (
    FORMAT_1_DIRECTORY,
    SMALL_GAUSSIAN,
    assert_rejected,
    compute_relative_error,
    format_flags,
    read_untimed_history,
    run_cli,
)
from PIL import Image
from processes import start_processes, wait_for_processes

import rcgan_jax
from rcgan_jax import methods, models, problems
from rcgan_jax.batch import Batch
from rcgan_jax.config import resolve_component
from rcgan_jax.errors import InputError
from rcgan_jax.exporting.run import write_export
from rcgan_jax.io import runs
from rcgan_jax.methods.rcgan import RcGAN
from rcgan_jax.physics import Masking, MulticoilMRI, views
from rcgan_jax.runtime.mesh import DataParallelMesh

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples/custom_method.py")
SMALL_IMAGES = {
    "data.size": 8,
    "generator.width": 4,
    "optimizer.name": "adam",
    "optimizer.warmup_steps": 0,
    "optimizer.schedule_steps": 20,
    "train.batch_size": 4,
    "train.steps": 20,
    "train.log_every": 5,
    "train.checkpoint_every": 10,
    "validation.every": 10,
    "validation.examples": 4,
}


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for index, pixels in enumerate(np.random.default_rng(0).integers(100, 156, (40, 8, 8), np.uint8)):
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return directory


@pytest.fixture(scope="module")
def overrides(image_directory):
    return SMALL_IMAGES | {"data.path": str(image_directory), "critic.widths": (4,)}


@pytest.fixture(scope="module")
def custom_run(overrides, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "custom"
    rcgan_jax.train(rcgan_jax.get_config(EXAMPLE, overrides), run, report=False)
    return run


def get_series(run, name):
    return [record[name] for record in read_untimed_history(run) if name in record]


def test_training_lowers_both_losses_and_stores_no_code(custom_run):
    for name in ("train/energy", "train/critic_loss"):
        assert get_series(custom_run, name)[-1] < get_series(custom_run, name)[0]
    config = runs.read_description(custom_run).config
    assert config.method == config.generator.name == config.critic.name == "custom"


def test_a_resumed_run_equals_an_uninterrupted_one(custom_run, overrides, tmp_path):
    run = shutil.copytree(custom_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/20")
    (run / "metrics.jsonl").unlink()
    rcgan_jax.train(rcgan_jax.get_config(EXAMPLE, overrides), run, report=False)
    assert read_untimed_history(run) == [record for record in read_untimed_history(custom_run) if record["step"] > 10]


@pytest.mark.slow
def test_a_sharded_run_equals_one_on_a_single_device(custom_run, overrides, tmp_path):
    options = format_flags(overrides | {"train.shard_state": True})
    wait_for_processes(start_processes("train", "--config", EXAMPLE, "--workdir", tmp_path, *options, device_count=2))
    np.testing.assert_allclose(get_series(tmp_path, "train/loss"), get_series(custom_run, "train/loss"), rtol=1e-3)


def test_the_function_and_the_command_write_the_same_samples(custom_run, image_directory, tmp_path):
    image, config = image_directory / "0.png", rcgan_jax.get_config(EXAMPLE)
    paths = rcgan_jax.sample(custom_run, str(image), f"{tmp_path}/out/", num_samples=3, seed=1, config=config)
    assert paths == [tmp_path / "out/0.h5"]
    options = ("--config", EXAMPLE, "--num-samples", 3, "--seed", 1)
    assert run_cli("sample", custom_run, image, "--out", tmp_path / "command.h5", *options) == 0
    with h5py.File(paths[0]) as actual, h5py.File(tmp_path / "command.h5") as expected:
        np.testing.assert_array_equal(actual["samples"], expected["samples"])
        assert actual["samples"].shape == (1, 3, 8, 8)
        np.testing.assert_array_equal(actual["std"][0] == 0, actual["mask"][0])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output_format": "jpg"}, "output_format is 'jpg'"), ({"with_complex": True}, "--complex")],
)
def test_sample_rejects_invalid_options(custom_run, image_directory, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        rcgan_jax.sample(custom_run, image_directory, tmp_path, config=rcgan_jax.get_config(EXAMPLE), **options)
    assert not list(tmp_path.iterdir())


def test_evaluation_needs_the_config_file(custom_run, capsys):
    assert_rejected(capsys, run_cli("evaluate", custom_run), "generator.name", "--config")
    summary = rcgan_jax.evaluate(custom_run, config=rcgan_jax.get_config(EXAMPLE))
    assert summary["psnr"] > 10 and (custom_run / "report.html").exists()


def test_the_exported_program_gives_the_samples_of_the_run(custom_run, tmp_path):
    assert run_cli("export", custom_run, "--config", EXAMPLE, "--stablehlo", "--num-samples", 2, "--out", tmp_path) == 0
    sampler = rcgan_jax.load(tmp_path, config=rcgan_jax.get_config(EXAMPLE))
    jax.tree.map(np.testing.assert_array_equal, sampler.params, runs.read_arrays(custom_run)["params"])
    y = sampler.op.apply(np.full((1, 8, 8, 1), 0.5, np.float32))
    program = jax.export.deserialize(bytearray((tmp_path / "sampler.jaxexport").read_bytes()))
    assert compute_relative_error(program.call(3, y), sampler.sample(jax.random.key(3), y, num_samples=2)) < 1e-5


def test_the_manuals_method_trains_and_loads_without_its_file(image_directory, tmp_path):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "l1.py").write_text(source)
    overrides = {"data.path": str(image_directory), "operator.side": 4, "generator.stages": 1}
    rcgan_jax.train(rcgan_jax.get_config(str(tmp_path / "l1.py"), SMALL_IMAGES | overrides), tmp_path, report=False)
    assert get_series(tmp_path, "train/loss")[-1] < get_series(tmp_path, "train/loss")[0]
    assert not rcgan_jax.load(tmp_path).draws_samples


def trace_step(config):
    method = methods.build_method(config, views.make_plain_view, ["all"], None, DataParallelMesh.from_devices())
    batch, key = (
        Batch(np.ones((1, 8, 8, 1), "f"), Masking(np.ones((1, 8, 8, 1), "f")), group=np.zeros(1, int)),
        jax.random.key(0),
    )
    return jax.eval_shape(method.train_step, jax.eval_shape(method.init_state, key, batch), key, batch)


def test_rcgan_accepts_custom_networks():
    state, scalars = trace_step(rcgan_jax.get_config(EXAMPLE, {"method": RcGAN}))
    assert state.params["critic"]["Conv_0"]["kernel"].shape[2] == 2 and "critic_gap" in scalars


def test_each_loss_updates_only_its_own_network():
    class Product(methods.AdversarialMethod):
        def compute_loss(self, params, keys, batch):
            return {"loss": params["generator"] * params["critic"]}

        def compute_critic_loss(self, params, keys, batch):
            return {"critic_loss": 10 * params["generator"] * params["critic"]}

    method = Product(rcgan_jax.get_config("gaussian"), None, ["all"], None, None)
    gradients, _ = jax.grad(method.compute_objective, has_aux=True)({"generator": 2.0, "critic": 3.0}, None, None, None)
    assert gradients == {"generator": 3, "critic": 20}


class BareLoss(methods.Method):
    def compute_loss(self, params, keys, batch):
        return batch.x.mean()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method": dict}, "subclass of"),
        ({"method": methods.Method}, "must define compute_loss"),
        ({"method": BareLoss}, 'includes "loss"'),
        ({"generator.name": models.Generator}, "keys of config.generator"),
    ],
)
def test_an_invalid_class_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        trace_step(rcgan_jax.get_config("gaussian", SMALL_GAUSSIAN | overrides))


def test_a_method_that_needs_ground_truth_rejects_a_problem_without_it(tmp_path):
    with pytest.raises(InputError, match="needs true images"):
        rcgan_jax.train(rcgan_jax.get_config("dual_domain_scans_tiny+supervised"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_subclass_of_multicoil_mri_cannot_override_apply():
    class Labelled(MulticoilMRI):
        label: int

    assert jax.tree.leaves(Labelled(1, 2)) == [1, 2]
    with pytest.raises(InputError, match="subclass Operator"):
        type("Radial", (MulticoilMRI,), {"apply": lambda self, x: x})


def test_every_lazily_imported_name_resolves():
    registries = [
        (methods, methods.METHODS),
        (problems, problems.PROBLEMS),
        (models, models.GENERATORS),
        (models, models.CRITICS),
    ]
    for package, registry in registries:
        assert all(callable(resolve_component("key", name, registry, package.__name__, object)) for name in registry)
    assert all(getattr(rcgan_jax, name).__name__.endswith(name) for name in rcgan_jax.__all__)


def test_an_export_redacts_directory_keys(tmp_path):
    source = FORMAT_1_DIRECTORY / "gaussian"
    config = runs.read_description(source).config.unlock()
    config.data.update(path="/secret", cache_dir="/secret", label_directory="/secret")
    write_export(tmp_path, config, runs.read_arrays(source), runs.read_checkpoint_metadata(source))
    assert "secret" not in (tmp_path / "run.json").read_text()
