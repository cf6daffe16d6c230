"""Real processes that connect on the loopback address, with cluster detection off."""

import json
import shutil
import signal
import socket
import time

import jax
import numpy as np
import pytest
from helpers import SMALL_GAUSSIAN, assert_rejected, format_flags, read_untimed_history, run_cli, write_scan
from processes import start_processes, wait_for_processes

import rcgan_jax
from rcgan_jax.io import runs

pytestmark = pytest.mark.slow

# Large enough for its kernels to be sharded, with a validation set that two hosts cannot halve. The signs in L₁'s
# gradient can cancel exactly, and Adam would then amplify the remaining rounding error to a full step.
SETTINGS = SMALL_GAUSSIAN | {"data.dimensions": 32, "validation.examples": 61, "loss.distance": "l2"}


def make_train_arguments(run, **settings):
    return "train", "--config", "gaussian", "--workdir", run, *format_flags(SETTINGS | settings)


def assert_close_runs(run, reference):
    for record, expected in zip(read_untimed_history(run), read_untimed_history(reference), strict=True):
        assert record == pytest.approx(expected, rel=2e-3, abs=1e-4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *map(runs.read_arrays, (run, reference)))


@pytest.fixture(scope="module")
def one_host_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    rcgan_jax.train(rcgan_jax.get_config("gaussian", SETTINGS), run, report=False)
    return run


@pytest.fixture(scope="module")
def two_host_run(tmp_path_factory):
    """Trained by two hosts with two devices each, which divide the state among them."""
    run = tmp_path_factory.mktemp("together")
    wait_for_processes(
        start_processes(*make_train_arguments(run, **{"train.shard_state": True}), host_count=2, device_count=2)
    )
    return run


def test_two_hosts_train_as_one_does(two_host_run, one_host_run):
    assert_close_runs(two_host_run, one_host_run)
    assert "61 examples" in (two_host_run / runs.REPORT_FILE).read_text(encoding="utf-8")
    assert len(list((two_host_run / "tensorboard").iterdir())) == 1
    assert len(list(two_host_run.glob("checkpoints/40/default/ocdbt.process_*"))) == 2


@pytest.mark.parametrize("is_shared", [True, False])
def test_hosts_use_the_compilation_cache_only_if_they_all_read_one_directory(tmp_path, is_shared):
    def get_variables(host):
        return {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / f"compiled{0 if is_shared else host}")}

    arguments = make_train_arguments(tmp_path / "run", **{"train.steps": 1})
    for stderr in wait_for_processes(start_processes(*arguments, host_count=2, host_variables=get_variables)):
        assert "Devices: 2 × cpu, on 2 host(s)" in stderr
        assert ("The compilation cache is off" in stderr) != is_shared
    assert {path.name.rpartition("-")[2] for path in tmp_path.glob("compiled*/*")} == (
        {"cache"} if is_shared else set()
    )


@pytest.mark.parametrize(("devices", "sharded"), [(1, False), (2, False), (8, True)])
def test_a_run_of_four_devices_on_two_hosts_resumes_on_one_host(two_host_run, one_host_run, tmp_path, devices, sharded):
    run = shutil.copytree(two_host_run, tmp_path / "run", ignore=shutil.ignore_patterns("30", "40"))
    (stderr,) = wait_for_processes(
        start_processes(*make_train_arguments(run, **{"train.shard_state": sharded}), device_count=devices)
    )
    assert "Resuming from step 20" in stderr
    assert_close_runs(run, one_host_run)


@pytest.mark.parametrize(("host", "signum"), [(1, signal.SIGTERM), (0, signal.SIGINT)])
def test_a_signal_to_one_host_makes_both_save_the_same_step(one_host_run, tmp_path, host, signum):
    run = shutil.copytree(one_host_run, tmp_path / "run")
    settings_override = {"train.steps": 10**6, "validation.every": 10, "train.checkpoint_every": 10**6}
    processes = start_processes(*make_train_arguments(run, **settings_override), host_count=2)
    while len(read_untimed_history(run)) <= len(read_untimed_history(one_host_run)) + 2 and processes[0].poll() is None:
        time.sleep(0.05)
    processes[host].send_signal(signum)
    stderr = wait_for_processes(processes, expected_status=130)
    step = max(int(path.name) for path in (run / runs.CHECKPOINT_DIRECTORY).iterdir())
    assert step > 40 and all(f"Saved at step {step};" in text for text in stderr)


def test_two_hosts_score_each_scan_once_as_one_does(mri_run, scan_directory, tmp_path):
    data = shutil.copytree(scan_directory / "multicoil_holdout", tmp_path / "three")
    shutil.copy(next((scan_directory / "multicoil_val").iterdir()), data / "third.h5")
    wait_for_processes(start_processes("evaluate", mri_run, "--data", data, "--out", tmp_path / "m.json", host_count=2))
    actual, expected = json.loads((tmp_path / "m.json").read_text()), rcgan_jax.evaluate(mri_run, data, report=False)
    assert actual["examples"] == 3 * 4 * 2 and list(actual) == list(expected)
    assert actual["subjects"] == 3 and actual["intervals"]["psnr"] == pytest.approx(expected["intervals"]["psnr"], 1e-4)
    for group, group_metrics in expected["groups"].items():
        assert actual["groups"][group] == pytest.approx(group_metrics, rel=1e-4)


def test_a_bad_scan_on_one_host_stops_both_with_its_name(mri_run, scan_directory, tmp_path):
    shutil.copy(next((scan_directory / "multicoil_val").iterdir()), tmp_path / "a.h5")
    write_scan(tmp_path / "b.h5", np.full((1, 2, 8, 8), np.nan, np.complex64))
    stderr = wait_for_processes(
        start_processes("evaluate", mri_run, "--data", tmp_path, "--out", tmp_path / "m.json", host_count=2),
        expected_status=1,
    )
    assert all("b.h5: k-space holds NaN" in text and "Traceback" not in text for text in stderr)


@pytest.mark.parametrize(
    ("difference", "cause"), [("--config.seed=1", "hosts differ"), ("--workdir={}/other", "host 1 does not see it")]
)
def test_hosts_with_different_arguments_are_stopped(tmp_path, difference, cause):
    stderr = wait_for_processes(
        start_processes(
            *make_train_arguments(tmp_path / "run"), host_count=2, last_host_arguments=[difference.format(tmp_path)]
        ),
        expected_status=1,
    )
    assert all(cause in text for text in stderr)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--process-id", 0], "go with --coordinator"),
        (["--coordinator", "127.0.0.1"], "must be HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--num-processes", 2, "--process-id", 2], "from 0 to N − 1"),
    ],
)
def test_incomplete_cluster_options_are_rejected(tmp_path, capsys, arguments, cause):
    assert_rejected(capsys, run_cli(*make_train_arguments(tmp_path), *arguments), cause)


def test_without_a_coordinator_there_is_no_cluster_detection_and_no_connection(tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **_: attempts.append(args))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: attempts.append(args))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert run_cli(*make_train_arguments(tmp_path)) == 0
    assert not attempts
