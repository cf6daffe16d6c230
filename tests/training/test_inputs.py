"""What a run records of its inputs, and what resuming and evaluation conclude from it."""

import json
import shutil

import h5py
import numpy as np
import pytest
from helpers import FORMAT_1_DIRECTORY, SMALL_MRI, make_equispaced_mask, sample_complex_normal, write_scan
from PIL import Image

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.problems import build_problem
from rcgan_jax.problems.loaded_run import LoadedRun

MASK = make_equispaced_mask(32)


class TrainingStarted(Exception):
    pass


@pytest.fixture(autouse=True)
def replace_training_loop(monkeypatch):
    """Store a sampler without weights instead of training, which would compile."""

    def store_operator(trainer, _):
        op = trainer.problem.operator
        arrays = {"operator": {type(op).__name__: op.export_arrays()}}
        runs.write_sampler(trainer.run_directory, arrays, {})
        raise TrainingStarted

    monkeypatch.setattr("rcgan_jax.training.loop.Trainer.run_training", store_operator)


def start_training(root, name="mri_tiny", **overrides):
    settings = SMALL_MRI | {"mask.file": str(root / "mask.npy")} if name == "mri_tiny" else {"data.size": 8}
    with pytest.raises(TrainingStarted):
        rcgan_jax.train(
            rcgan_jax.get_config(name, settings | overrides | {"data.path": str(root / "data")}), root / "run"
        )


def write_numbered_scan(path, seed, patient_id):
    write_scan(path, sample_complex_normal(seed, 1, 2, 32, 32), {"patient_id": patient_id})


def remove_digests(run):
    """Reduce run.json to what release 0.3.0 wrote."""
    stored = json.loads((run / "run.json").read_text())
    del stored["digests"], stored["subjects"]
    (run / "run.json").write_text(json.dumps(stored))


def open_run(run):
    description = runs.read_description(run)
    return LoadedRun(run, None, build_problem(description.config), description.splits, description.subjects)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "original"
    for seed, name in enumerate(("train/a", "train/b", "val/c", "holdout/d")):
        write_numbered_scan(root / f"data/multicoil_{name}.h5", seed, f"patient {seed}")
    np.save(root / "mask.npy", MASK)
    start_training(root)
    return root


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_moved_run_resumes_and_a_changed_mask_is_named(root, has_digests):
    moved = shutil.copytree(root, root.with_name("moved"))
    if not has_digests:
        remove_digests(root / "run")
        remove_digests(moved / "run")
    start_training(moved)
    np.save(root / "mask.npy", np.roll(MASK, 1))
    with pytest.raises(InputError, match="changed: mask.file"):
        start_training(root)


@pytest.mark.parametrize("first_row", [0, 4], ids=["partial Fourier", "with an asymmetric echo"])
def test_only_a_run_of_release_0_3_0_resumes_on_zero_filled_partial_fourier_scans(tmp_path, monkeypatch, first_row):
    def check_slices(trainer, _):
        assert all((record["acquired"] == (np.arange(16) < 12)).all() for record in trainer.problem.training_slices)
        raise TrainingStarted

    monkeypatch.setattr("rcgan_jax.training.loop.Trainer.run_training", check_slices)
    fixture, data = FORMAT_1_DIRECTORY / "resumable/rcgan", tmp_path / "data"
    for path in shutil.copytree(FORMAT_1_DIRECTORY / "simulated_data/scans", data).glob("*/*.h5"):
        with h5py.File(path, "r+") as file:
            file["kspace"][..., 12:] = file["kspace"][..., :first_row, :] = 0
    command, run = json.loads((fixture / "command.json").read_text()), shutil.copytree(fixture / "run", tmp_path / "a")
    config = rcgan_jax.get_config(command["config"], command["overrides"] | {"data.path": str(data)})
    for _ in range(2):  # resuming rewrites run.json
        with pytest.raises(TrainingStarted):
            rcgan_jax.train(config, run)
    with pytest.raises(InputError, match="holds no truth"):
        rcgan_jax.train(config, tmp_path / "new")


def test_changed_added_and_removed_scans_are_named(root):
    directory = root / "data/multicoil_train"
    write_numbered_scan(directory / "a.h5", 9, "patient 0")
    (directory / "b.h5").rename(directory / "e.h5")
    with pytest.raises(InputError, match=r"changed: \w+/a.h5; added: \w+/e.h5; removed: \w+/b.h5"):
        start_training(root)


@pytest.mark.parametrize("has_digests", [True, False])
def test_scans_of_training_subjects_are_counted(root, caplog, has_digests):
    assert "patient" not in json.dumps(runs.read_description(root / "run").subjects)
    if not has_digests:
        remove_digests(root / "run")
    for index, patient_id in enumerate(("patient 0", "patient 1", "patient 2", "new patient")):
        write_numbered_scan(root / f"new/{index}.h5", 10 + index, patient_id)
    run = open_run(root / "run")
    assert run.count_training_overlap(None, "") == {"train": 0, "validation": 0, "total": 1} and not caplog.text
    assert run.count_training_overlap(root / "new", "") == {"train": 2, "validation": 1, "total": 4}
    assert "2 of 4 inputs are of subjects that were used for training" in caplog.text


def test_a_fine_tuned_run_counts_the_subjects_of_its_source(root, tmp_path, monkeypatch):
    monkeypatch.setattr("rcgan_jax.training.run._load_initial_weights", lambda *_: None)
    for seed, name in enumerate(("train/a", "val/b"), 10):
        write_numbered_scan(tmp_path / f"data/multicoil_{name}.h5", seed, f"patient {seed}")
    shutil.copy(root / "mask.npy", tmp_path)
    start_training(tmp_path, **{"train.init_from": str(root / "run")})
    assert open_run(tmp_path / "run").count_training_overlap(root / "data/multicoil_train", "")["train"] == 2


def test_training_images_are_counted_and_a_changed_image_is_rejected(tmp_path):
    (tmp_path / "data").mkdir()
    for index, image in enumerate(np.random.default_rng(0).integers(0, 256, (5, 8, 8), np.uint8)):
        Image.fromarray(image).save(tmp_path / f"data/{index}.png")
    start_training(tmp_path, "super_resolution")
    overlap = open_run(tmp_path / "run").count_training_overlap(
        shutil.copytree(tmp_path / "data", tmp_path / "copy"), ""
    )
    assert overlap == {"train": 3, "validation": 1, "total": 5}
    for path in (tmp_path / "data").iterdir():
        Image.open(path).rotate(90).save(path)
    with pytest.raises(InputError, match="changed: the train images, the validation images"):
        start_training(tmp_path, "super_resolution")
