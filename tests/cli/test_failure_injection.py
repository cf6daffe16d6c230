"""Whichever write of a command fails or is interrupted, each output is complete or absent, and a repeat recovers.

An audit hook sees every path that a Python thread creates, opens for writing, renames or removes. A copy of the
directory at that moment is what a kill would leave. TensorStore writes a checkpoint's arrays outside Python, so a file
size limit fails those writes, and seeded truncation interrupts them.
"""

import errno
import os
import re
import resource
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMAT_1_DIRECTORY, SMALL_GAUSSIAN, format_flags, read_untimed_history, run_cli
from tensorboardX.record_writer import RecordWriter

import rcgan_jax
from rcgan_jax.evaluation import comparison, figures, report
from rcgan_jax.evaluation import run as evaluation
from rcgan_jax.problems.mri import MriProblem
from rcgan_jax.training import loop
from rcgan_jax.training import run as training

pytestmark = pytest.mark.slow
EXPORT, RUN = FORMAT_1_DIRECTORY / "methods/super_resolution", Path("run")
WRITE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.fsync", "write")


@pytest.fixture(scope="module")
def write_callbacks():
    """Callbacks that get the name of each write in the working directory. An audit hook cannot be removed."""
    callbacks = []

    def handle_event(event, arguments):
        if not callbacks or event not in WRITE_EVENTS or isinstance(arguments[0], int):
            return
        has_descriptor = event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1)
        parent = Path(f"/proc/self/fd/{arguments[1]}").readlink() if has_descriptor else Path.cwd()
        path = Path(parent, os.fsdecode(arguments[0]))
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_cleanup = event == "os.remove" and (path.suffix == ".partial" or not path.exists())
        if path.is_relative_to(Path.cwd()) and not (is_read or is_cleanup or event == "os.mkdir" and path.exists()):
            callbacks[0](re.sub(r"[^/]*partial$|tfevents.*|\w{32}$", "*", f"{event} {path.relative_to(Path.cwd())}"))

    def sync_file(descriptor, sync=os.fsync):
        handle_event("os.fsync", [Path(f"/proc/self/fd/{descriptor}").readlink()])
        sync(descriptor)

    def write_record(writer, data, write=RecordWriter.write):
        handle_event("write", [writer.path])
        write(writer, data)

    sys.addaudithook(handle_event)
    with pytest.MonkeyPatch.context() as patch:  # writes to open files raise no audit event
        patch.setattr(os, "fsync", sync_file)
        patch.setattr(RecordWriter, "write", write_record)
        yield callbacks


def read_files():
    """Repeat until two passes agree, since a background thread may be saving a checkpoint."""
    previous = None
    while True:
        with suppress(FileNotFoundError):
            files = {path: path.read_bytes() for path in Path().rglob("*") if not path.is_dir()}
            if files == previous:
                return files
            previous = files


def restore_files(files):
    """Change to a new directory, since TensorStore may still be writing a checkpoint that has failed."""
    os.chdir(tempfile.mkdtemp(dir=Path.cwd().parent))
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def remove_temporaries(files):
    return {path: content for path, content in files.items() if path.suffix != ".partial"}


def run_with_callback(callbacks, command, callback):
    """Identify each write by its name and occurrence, since the order between threads varies."""
    counts, lock = Counter(), threading.Lock()

    def count_write(name):
        with lock:
            counts[name] += 1
            callback((name, counts[name]))

    callbacks.append(count_write)
    try:
        return run_cli(*command)
    finally:
        callbacks.clear()


def record_kill_states(callbacks, command):
    states = {}
    assert not run_with_callback(callbacks, command, lambda key: states.update({key: remove_temporaries(read_files())}))
    return states


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def run_with_failure(callbacks, command, failing_key, inject_failure=raise_disk_full):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        status = run_with_callback(callbacks, command, lambda key: key == failing_key and inject_failure())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    files = read_files()
    assert status in (0, 1) and files == remove_temporaries(files), failing_key
    return status, files


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """For each command, the arguments that write an earlier result, and those that replace it with another."""
    images = np.random.default_rng(0).integers(0, 256, (2, 1, 16, 16, 1), np.uint8)
    old, new = (tmp_path / "patient_name" / name for name in ("old.npy", "new.npy"))
    old.parent.mkdir()
    np.save(old, images[0])
    np.save(new, images[1])
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return {
        "sample": [("sample", EXPORT, data, "--num-samples", 2, "--out", "out/a.npy") for data in (old, new)],
        "evaluate": [("evaluate", EXPORT, "--data", data) for data in (old, new)],
        "compare": [("compare", EXPORT, "--data", data, "--quick", "--out", "out") for data in (old, new)],
        "export": [("export", run, "--out", "out") for run in (EXPORT, FORMAT_1_DIRECTORY / "gaussian")],
    }


def memoise_computations(monkeypatch, get_key):
    """Trace, score and plot once per `get_key()`, so that a command can be repeated for each of its writes."""
    results = {}

    def call_memoised(function, *arguments):
        key = function, get_key(), getattr(arguments[0], "draws_samples", None) if function is score_sampler else None
        if key not in results:
            results[key] = function(*arguments)
        return results[key]

    score_sampler = evaluation.score_sampler
    for module, name in (
        (evaluation, "score_sampler"),
        (comparison, "score_sampler"),
        (figures, "plot_comparison"),
        (report, "_render_report"),
        (training, "score_sampler"),
        (training, "build_method"),
        (loop, "TrainingPrograms"),
    ):
        monkeypatch.setattr(module, name, partial(call_memoised, getattr(module, name)))
    monkeypatch.setattr(comparison, "_measure_seconds", lambda *_: 1.0)


@pytest.mark.parametrize("name", ["sample", "evaluate", "compare", "export"])
def test_no_failure_or_kill_loses_or_mixes_results(name, commands, write_callbacks, monkeypatch):
    first_command, command = commands[name]
    phase = "old"
    memoise_computations(monkeypatch, lambda: phase)
    assert run_cli(*first_command) == 0
    old, phase = read_files(), "new"
    states = record_kill_states(write_callbacks, command)
    new = read_files()
    assert len(states) > 2 * len(new) and new != old
    assert not any(b"patient_name" in content for content in new.values())
    for key in states:
        restore_files(old)
        status, files = run_with_failure(write_callbacks, command, key)
        assert status == 1, key
        for state in (files, states[key]):
            # metrics.json is an output of its own, which --out can direct elsewhere.
            file_set = {path: content for path, content in state.items() if path.name != "metrics.json"}
            assert file_set and (file_set.items() <= old.items() or file_set.items() <= new.items())
            assert all(content in (old[path], new[path]) for path, content in state.items())
        restore_files(states[key])
        assert run_cli(*command) == 0 and read_files() == new


def truncate_unfinished_files(files, rng):
    """Drop or truncate the files of unfinished checkpoints, and end the log in an incomplete record."""
    files = dict(files)
    for path, content in sorted(files.items()):
        if "orbax-checkpoint-tmp" in str(path):
            files[path] = content[: rng.integers(2 * len(content) + 1)]
        elif path.name == "metrics.jsonl":
            files[path] += b'{"step": 2}'[: rng.integers(12)]
    return files


def test_training_recovers_from_a_failure_or_kill_at_each_write(commands, write_callbacks, monkeypatch, capsys):
    """The second checkpoint replaces the first. With `capsys`, the file size limit does not apply to stderr."""
    settings = {"train.steps": 2, "train.checkpoint_every": 1, "train.keep_checkpoints": 1, "validation.every": 1}
    command = ("train", "--config", "gaussian", "--workdir", RUN, *format_flags(SMALL_GAUSSIAN | settings))
    memoise_computations(monkeypatch, lambda: None)
    states, rng, recovered = record_kill_states(write_callbacks, command), np.random.default_rng(0), set()
    expected, expected_history = read_files(), read_untimed_history(RUN)
    outputs = [RUN / name for name in ("run.json", "parameters.txt", "report.html", "sampler.safetensors")]
    versions = {(path, state.get(path)) for state in (*states.values(), expected) for path in outputs}

    def check_recovery(state, key):
        restore_files(state)
        history = read_untimed_history(RUN)
        assert history == expected_history[: len(history)], key
        assert all(state.get(path) in (None, expected[path]) for path in outputs[:3]), key
        assert (outputs[3], state.get(outputs[3])) in versions, key
        names = frozenset(str(path) for path in state if not re.search("tensorboard|ocdbt|/d/", str(path)))
        if (signature := (names, len(history), state.get(outputs[3]))) in recovered:
            return
        recovered.add(signature)
        capsys.readouterr()
        assert run_cli(*command) == 0, key
        has_checkpoint = any(re.fullmatch(r"run/checkpoints/\d/commit_success.txt", str(path)) for path in state)
        assert not has_checkpoint or "Resuming from step" in capsys.readouterr().err, key
        files = read_files()
        assert read_untimed_history(RUN) == expected_history and all(files[p] == expected[p] for p in outputs), key
        assert not any("orbax-checkpoint-tmp" in str(path) for path in files), key

    def check_failure(key, *injection):
        restore_files({})
        status, files = run_with_failure(write_callbacks, command, key, *injection)
        assert status or all(files[path] == expected[path] for path in outputs), key  # a library may tolerate it
        check_recovery(files, key)

    for key, state in states.items():
        check_recovery(truncate_unfinished_files(state, rng), key)
        check_failure(key)
    first_key = next(key for key in states if "checkpoints/2" in key[0])
    for size in {len(content) for path, content in expected.items() if "ocdbt" in str(path)}:
        check_failure(first_key, partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size - 1, resource.RLIM_INFINITY)))


def test_the_scan_cache_recovers_from_a_failure_or_kill_at_each_write(commands, write_callbacks, monkeypatch):
    scans = FORMAT_1_DIRECTORY / "simulated_data/scans"
    settings = {"data.path": str(scans), "data.size": 16, "data.cache_dir": "cache"}
    problem = MriProblem(rcgan_jax.get_config("mri_tiny", settings))
    monkeypatch.setattr("rcgan_jax.cli.commands.run_train", lambda _: problem.prepare_data())
    command = ("train", "--config", "mri_tiny", "--workdir", RUN)
    states = record_kill_states(write_callbacks, command)
    expected = [record["image"].copy() for record in problem.training_slices]
    assert len(states) > 8
    for key in states:
        restore_files({})
        for state in (run_with_failure(write_callbacks, command, key)[1], states[key]):
            restore_files(state)
            assert run_cli(*command) == 0
            np.testing.assert_array_equal([record["image"] for record in problem.training_slices], expected)
