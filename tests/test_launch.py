"""The launch files, with mocks of Slurm, gcloud and the trainer."""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
LAUNCH = ROOT / "launch"
SHELL_ARGUMENTS = ["train", "--workdir", 'it\'s a "run" $HOME `id` *;\\', "--config.data.path=/two  spaces/é\nline", ""]

# Each start records its arguments in a file of its own.
TRAINER = """
printf '%s\\0' "$@" >"$CALLS/.$$" && mv "$CALLS/.$$" "$CALLS/trainer.${SLURM_PROCID-0}"
echo "first log line" >&2
while [[ -e $CALLS/hold ]]; do sleep 0.02; done
exit "${STATUS-0}"
"""
SRUN = """
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
[[ ${CANCEL-} ]] && kill -TERM $PPID
for ((task = 0; task < tasks; task++)); do SLURM_PROCID=$task "$@"; status=$?; done
exit $status
"""
SCONTROL = """if [[ $1 == show ]]; then printf 'node3\\nnode4\\n'; else echo "$*" >"$CALLS/scontrol"; fi"""
# $HOME simulates the TPU's one host.
GCLOUD = """
[[ "${*:1:3} ${*: -2}" == "compute tpus tpu-vm --zone=zone-a --worker=all" ]] || exit 9
if [[ $4 == scp ]]; then cp "$5" "$HOME"; else cd && bash -c "${6#--command=}"; fi
"""
# Mocks `pip install --target DIRECTORY uv`, with a uv that installs the mock trainer.
PYTHON = """
[[ $3 == --version ]] && exit
mkdir "$6/bin"
echo 'mkdir -p .venv/bin; cp "$(command -v rcgan-jax)" .venv/bin; echo "$*" >>"$CALLS/uv"' >"$6/bin/uv"
chmod +x "$6/bin/uv"
"""
PROGRAMS = {"rcgan-jax": TRAINER, "srun": SRUN, "scontrol": SCONTROL, "gcloud": GCLOUD, "python3": PYTHON}
PROGRAMS["nvidia-smi"] = '[[ $GPUS ]] && echo "$GPUS"'


class MockMachine:
    def __init__(self, home):
        self.home, self.calls, self.programs = home, home / "calls", home / ".venv/bin"
        self.calls.mkdir()
        self.programs.mkdir(parents=True)
        for name, script in PROGRAMS.items():
            (self.programs / name).write_text(f"#!/usr/bin/env bash\n{script}")
            (self.programs / name).chmod(0o755)

    def run_command(self, *command, **variables):
        environment = {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "CALLS": str(self.calls),
        }
        return subprocess.run(
            command, env=environment | variables, cwd=self.home, capture_output=True, text=True, timeout=30
        )

    def read_arguments(self, process=0):
        """Wait for the trainer to start, and return its arguments."""
        record, deadline = self.calls / f"trainer.{process}", time.monotonic() + 10
        while not record.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return record.read_text().split("\0")[:-1]


@pytest.fixture
def machine(tmp_path):
    return MockMachine(tmp_path)


def test_slurm_on_one_node_starts_nothing_distributed(machine):
    assert (
        machine.run_command(LAUNCH / "slurm.sh", *SHELL_ARGUMENTS, SLURM_JOB_ID="7", SLURM_JOB_NUM_NODES="1").returncode
        == 0
    )
    assert machine.read_arguments() == SHELL_ARGUMENTS


def test_slurm_requires_an_accelerator_if_the_job_has_gpus(machine):
    machine.run_command(LAUNCH / "slurm.sh", "train", SLURM_JOB_ID="7", SLURM_JOB_GPUS="0")
    assert machine.read_arguments() == ["train", "--require-accelerator"]


def test_slurm_gives_each_node_its_process_id(machine):
    job = {"SLURM_JOB_ID": "120007", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "node[3-4]"}
    assert machine.run_command(LAUNCH / "slurm.sh", *SHELL_ARGUMENTS, **job).returncode == 0
    for process in range(2):
        added = f"--coordinator node3:20007 --num-processes 2 --process-id {process}"
        assert machine.read_arguments(process) == SHELL_ARGUMENTS + added.split()


@pytest.mark.parametrize(
    ("command", "status", "cancel", "requeued"),
    [
        ("train", 130, "", True),
        ("train", 0, "", False),
        ("train", 1, "", False),
        ("train", 130, "yes", False),
        ("evaluate", 130, "", False),
    ],
)
def test_slurm_requeues_only_training_that_saved_and_was_not_cancelled(machine, command, status, cancel, requeued):
    result = machine.run_command(LAUNCH / "slurm.sh", command, SLURM_JOB_ID="7", STATUS=str(status), CANCEL=cancel)
    assert result.returncode == status
    assert [path.read_text() for path in machine.calls.glob("scontrol")] == ["requeue 7\n"] * requeued


def test_slurms_dry_run_prints_a_command_that_does_the_same(machine):
    printed = machine.run_command(LAUNCH / "slurm.sh", "--dry-run", *SHELL_ARGUMENTS).stdout
    assert not any(machine.calls.iterdir())
    machine.run_command("bash", "-c", printed)
    assert machine.read_arguments() == SHELL_ARGUMENTS


def test_the_tpu_script_installs_and_starts_once(machine):
    command = (LAUNCH / "tpu.sh", "pod", "zone-a", *SHELL_ARGUMENTS)
    (machine.calls / "hold").touch()
    try:
        first = machine.run_command(*command, STARTUP_SECONDS="0.2")
        assert first.returncode == 0 and "Running as process" in first.stdout
        assert machine.read_arguments() == [*SHELL_ARGUMENTS, "--coordinator", "auto", "--require-accelerator"]
        second = machine.run_command(*command)
    finally:
        (machine.calls / "hold").unlink()
    assert second.returncode == 1 and "already running" in second.stderr
    assert (machine.calls / "uv").read_text().endswith(" .[tpu]\n")
    assert (machine.home / ".rcgan-jax/source/configs/mri.py").is_file()


def test_the_tpu_script_reports_each_launchs_own_output_and_exit(machine):
    finished, failed = (machine.run_command(LAUNCH / "tpu.sh", "pod", "zone-a", "train", STATUS=s) for s in "03")
    assert finished.returncode == 0 and finished.stdout.endswith("first log line\nFinished.\n")
    assert failed.returncode == 1 and failed.stdout.count("first log line") == 1 and "exit status 3" in failed.stderr


@pytest.mark.parametrize(
    ("gpus", "extra"),
    [
        ("580.65.06, 7.5", "cuda13"),
        ("590.48.01, 10.0", "cuda13"),
        ("535.216.01, 8.0", "cuda12"),
        ("580.65.06, 7.0\n580.65.06, 9.0", "cuda12"),
        ("515.65.01, 8.0", None),
        ("580.65.06, 5.0", None),
        ("", None),
    ],
)
def test_the_installer_chooses_cuda_by_driver_and_compute_capability(machine, gpus, extra):
    (machine.home / "checkout/launch").mkdir(parents=True)
    result = machine.run_command(
        shutil.copy(LAUNCH / "install.sh", machine.home / "checkout/launch"), "cuda", GPUS=gpus
    )
    if extra:
        create, install = (machine.calls / "uv").read_text().splitlines()
        assert "--python 3.11 " in create and install.endswith(f" .[{extra}]")
    else:
        assert result.returncode == 1 and "driver 525" in result.stderr and not any(machine.calls.iterdir())


def test_the_tpu_scripts_dry_run_only_prints(machine):
    result = machine.run_command(LAUNCH / "tpu.sh", "--dry-run", "pod", "zone-a", "train")
    assert [shlex.split(line)[4] for line in result.stdout.splitlines()[1:]] == ["scp", "ssh", "ssh"]
    assert sorted(path.name for path in machine.home.iterdir()) == [".venv", "calls"]


@pytest.mark.parametrize("command", [["slurm.sh"], ["slurm.sh", "train"], ["tpu.sh", "pod", "train"]])
def test_invalid_arguments_print_the_usage(machine, command):
    result = machine.run_command(LAUNCH / command[0], *command[1:])
    assert result.returncode == 2 and result.stderr.startswith("usage:")


def test_the_skypilot_task_trains_in_its_bucket(machine):
    task = yaml.safe_load((LAUNCH / "skypilot.yaml").read_text())
    variables = task["envs"] | {
        "BUCKET": "gs://name/",
        "SCANS": "my scans",
        "RUN": SHELL_ARGUMENTS[2],
        "CACHE": "cache",
        "OVERRIDES": "a=$(b) *",
    }
    cluster = {"SKYPILOT_NUM_NODES": "2", "SKYPILOT_NODE_RANK": "1", "SKYPILOT_NODE_IPS": "first\nsecond"}
    assert machine.run_command("bash", "-c", task["run"], **variables | cluster | {"BUCKET": "/local"}).returncode == 1
    assert machine.run_command("bash", "-c", task["run"], **variables | cluster).returncode == 0
    uploads = {source for source in task["file_mounts"].values() if isinstance(source, str)}
    assert "workdir" not in task
    assert uploads == {"setup.py", "pyproject.toml", "README.md", "rcgan_jax", "configs", "launch/install.sh"}
    (mount,) = (path for path, source in task["file_mounts"].items() if isinstance(source, dict))
    assert machine.read_arguments() == [
        *(
            "train",
            "--config",
            "mri",
            "--workdir",
            f"gs://name/{SHELL_ARGUMENTS[2]}",
            "--require-accelerator",
            f"--config.data.path={mount}/my scans",
        ),
        *("a=$(b)", "*", "--config.data.cache_dir=gs://name/cache"),
        *("--coordinator", "first:29400", "--num-processes", "2", "--process-id", "1"),
    ]
