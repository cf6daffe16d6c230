import errno
import itertools
import resource
import shutil
import signal
import time

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import SMALL_GAUSSIAN, format_flags, read_untimed_history, run_cli, run_script
from processes import start_processes, wait_for_processes

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.problems.gaussian import GaussianProblem
from rcgan_jax.training.log import TrainingLog


def train_run(run, name="gaussian", **settings):
    return rcgan_jax.train(rcgan_jax.get_config(name, SMALL_GAUSSIAN | settings), run, report=False)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished")
    train_run(run)
    return run


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def assert_same_run(run, reference):
    assert read_untimed_history(run) == read_untimed_history(reference)
    assert (run / runs.SAMPLER_FILE).read_bytes() == (reference / runs.SAMPLER_FILE).read_bytes()


def test_sigterm_saves_and_the_run_resumes_bit_for_bit(finished_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        steps = iter(range(1, 100))
        patch.setattr(
            TrainingLog, "advance_progress", lambda _: next(steps) == 17 and signal.raise_signal(signal.SIGTERM)
        )
        with pytest.raises(KeyboardInterrupt, match="Saved at step 17"):
            train_run(tmp_path)
    train_run(tmp_path)
    assert_same_run(tmp_path, finished_run)


def truncate_files(directory):
    for path in directory.rglob("*"):
        if path.is_file() and not path.name.startswith("_"):
            path.write_bytes(b"")


def flip_weight_bit(directory):
    """One byte in the middle of the largest file, which holds the arrays."""
    path = max(directory.rglob("d/*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        truncate_files,
        flip_weight_bit,
        lambda directory: (directory / "default/_METADATA").write_text("{"),
        lambda directory: shutil.rmtree(directory / "default"),
    ],
    ids=["empty files", "one bit", "cut metadata", "no arrays"],
)
def test_a_damaged_checkpoint_is_quarantined_and_a_truncated_log_line_is_dropped(
    finished_run, run_copy, capsys, damage
):
    def read_files(directory):
        return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    damage(run_copy / "checkpoints/40")
    damaged = read_files(run_copy / "checkpoints/40")
    with (run_copy / runs.HISTORY_FILE).open("a") as file:
        file.write('{"step": 4')
    assert run_cli("train", "--config", "gaussian", "--workdir", run_copy, *format_flags(SMALL_GAUSSIAN)) == 0
    stderr = capsys.readouterr().err
    assert "step 40 is unfinished or damaged" in stderr and "Resuming from step 30" in stderr
    assert_same_run(run_copy, finished_run)
    assert read_files(run_copy / "damaged_checkpoints/40.0") == damaged


def test_a_failed_save_stops_with_its_cause_and_the_run_resumes(finished_run, run_copy):
    for step in ("20", "30", "40"):
        shutil.rmtree(run_copy / "checkpoints" / step)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))  # fails a write as a full disk does
    try:
        with pytest.raises(InputError, match="checkpoint could not be written .*File too large"):
            train_run(run_copy, **{"train.keep_checkpoints": 1})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (run_copy / "checkpoints/10/commit_success.txt").exists()
    train_run(run_copy)
    assert_same_run(run_copy, finished_run)


def test_a_disk_that_fills_under_the_event_log_stops_training(tmp_path, monkeypatch):
    calls = itertools.count()

    def write_until_disk_full(*_):
        if next(calls) > 5:
            raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.write", write_until_disk_full)
    with pytest.raises(OSError, match="No space left on device.*tensorboard"):
        train_run(tmp_path)


@pytest.mark.slow
def test_after_20_kills_the_run_ends_bit_for_bit_equal_to_an_uninterrupted_run(tmp_path):
    settings = {"train.steps": 400, "train.checkpoint_every": 5, "train.keep_checkpoints": 2}
    run, rng, during_saves = tmp_path / "killed", np.random.default_rng(0), 0
    command = ("train", "--config", "gaussian", "--workdir", run, *format_flags(SMALL_GAUSSIAN | settings))
    for target in np.linspace(0, 300, 20):
        (process,) = start_processes(*command)
        before = runs.read_history(run)
        while process.poll() is None and (
            not (history := runs.read_history(run)) or history == before or history[-1]["step"] < target
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        wait_for_processes([process], expected_status=-signal.SIGKILL)
        during_saves += any(run.glob("checkpoints/*tmp*"))
    wait_for_processes(start_processes(*command))
    train_run(tmp_path / "uninterrupted", **settings)
    assert_same_run(run, tmp_path / "uninterrupted")
    last = [
        ocp.StandardCheckpointer().restore(r / "checkpoints/400/default") for r in (run, tmp_path / "uninterrupted")
    ]
    jax.tree.map(np.testing.assert_array_equal, *last)
    print("kills during a save:", during_saves)
    assert during_saves >= 3


def test_more_steps_keep_the_schedule_and_other_changes_are_rejected(run_copy):
    with pytest.raises(InputError, match="loss.samples was 2 and is 3; seed was 0 and is 1"):
        train_run(run_copy, **{"seed": 1, "loss.samples": 3})
    train_run(run_copy, **{"train.steps": 50})
    assert runs.read_description(run_copy).config.optimizer.schedule_steps == 40
    assert read_untimed_history(run_copy)[-1]["step"] == 50


def test_a_second_trainer_is_rejected(run_copy):
    with filelock.FileLock(run_copy / ".host0.lock"), pytest.raises(InputError, match="another process"):
        train_run(run_copy)


@pytest.mark.parametrize("name", ["metrics.jsonl", "overview.png", "parameters.txt", "report.html"])
def test_a_directory_with_other_results_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("someone's results")
    with pytest.raises(InputError, match=f"would overwrite {name}"):
        train_run(tmp_path)


def test_training_without_checkpoints_keeps_the_earlier_log_and_sampler(run_copy):
    expected = {(run_copy / name).read_bytes() for name in (runs.HISTORY_FILE, runs.SAMPLER_FILE)}
    shutil.rmtree(run_copy / "checkpoints")
    train_run(run_copy, **{"train.steps": 1})
    assert {path.read_bytes() for path in (run_copy / "superseded").iterdir()} == expected


def test_blank_and_damaged_log_lines_are_skipped(tmp_path):
    (tmp_path / runs.HISTORY_FILE).write_bytes(b'{"step": 1}\n\n{"st\xff\n7\n{"step": 2}\n')
    assert runs.read_history(tmp_path) == [{"step": 1}, {"step": 2}]


def test_a_non_finite_loss_stops_before_it_is_stored(tmp_path, monkeypatch):
    example, calls = GaussianProblem.training_example, iter(range(10**6))

    def make_nan_example(self, index, rng):
        batch = example(self, index, rng)
        return batch.replace(x=batch.x * np.nan) if next(calls) > 16 * 25 else batch

    monkeypatch.setattr(GaussianProblem, "training_example", make_nan_example)
    with pytest.raises(InputError, match="not finite"):
        train_run(tmp_path)
    assert max(int(path.name) for path in (tmp_path / "checkpoints").iterdir()) == 20


def test_fine_tuning_starts_from_the_runs_sampler(finished_run, tmp_path):
    tuned = train_run(
        tmp_path / "tuned", **{"train.init_from": str(finished_run), "train.steps": 1, "optimizer.learning_rate": 0.0}
    )
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), tuned.params, rcgan_jax.load(finished_run).params
    )
    with pytest.raises(InputError, match=r"other sizes .*kernel is \(\d+, \d+\) there and \(10, 10\) here"):
        train_run(tmp_path / "other", **{"train.init_from": str(finished_run), "data.dimensions": 10})
    assert not (tmp_path / "other").exists()


def test_microbatches_and_rematerialisation_give_the_same_update(finished_run, tmp_path):
    split = train_run(tmp_path, **{"train.microbatches": 4, "train.rematerialise": True})
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), split.params, rcgan_jax.load(finished_run).params
    )


def test_the_best_calibrated_checkpoint_is_chosen_and_survives_checkpoint_rotation(tmp_path, monkeypatch):
    results = iter([(False, 0.1), (True, 0.3), (True, 0.4), (False, 0.2)])

    def return_next_result(*_):
        calibrated, crps = next(results)
        gain = {"gain_db": 2.5 if calibrated else 1.0}
        return type("Scores", (), {"summary": {"crps": crps, "groups": {"all": gain}, **gain}})

    monkeypatch.setattr("rcgan_jax.training.loop.score_sampler", return_next_result)
    train_run(tmp_path, **{"train.keep_checkpoints": 1})
    assert runs.read_checkpoint_metadata(tmp_path)["step"] == 20
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["40"]
    weights = [
        record["validation/sd_weight/all"] for record in read_untimed_history(tmp_path) if "validation/crps" in record
    ]
    assert weights[0] > 1 and weights[3] > weights[2] == pytest.approx(weights[0], abs=1e-3)


def test_a_run_that_never_calibrated_warns_in_a_report_that_evaluate_keeps(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("rcgan_jax.sampling.loading.logger.warning", lambda text, *_, **__: warnings.append(text))
    rcgan_jax.train(rcgan_jax.get_config("gaussian", SMALL_GAUSSIAN), tmp_path)
    assert "never became calibrated" in warnings[0]
    training_report = (tmp_path / runs.REPORT_FILE).read_text(encoding="utf-8")
    assert "never became calibrated" in training_report
    rcgan_jax.evaluate(tmp_path)
    assert (tmp_path / "training_report.html").read_text(encoding="utf-8") == training_report
    assert "examples from test" in (tmp_path / runs.REPORT_FILE).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["multicoil_trunk_head", "soft_sense"])
def test_the_mri_step_is_the_same_on_one_and_four_devices(scan_directory, generator):
    result = run_script("step_on_devices.py", scan_directory, generator, device_count=4)
    assert result["shards"] == [1, 4]
    assert result["scalars"][1] == pytest.approx(result["scalars"][0], rel=1e-3, abs=1e-6)
    assert result["relative_difference_of_gradients"] < 1e-3
    # Adam's first updates are the gradient's signs, and soft_sense has input weights with gradients near zero.
    if generator == "multicoil_trunk_head":
        assert result["relative_difference_of_updates"] < 1e-2
    # The gradients and four losses. Two biases that are added together share one gradient.
    assert list(result["exchanged"]) == ["all-reduce"]
    assert 0.99 * result["weights"] < result["exchanged"]["all-reduce"] <= result["weights"] + 4 * 4
