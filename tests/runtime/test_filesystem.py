import logging
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from rcgan_jax.data import cache_directory
from rcgan_jax.inference import outputs
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.cache_eviction import evict_files
from rcgan_jax.runtime.warning_log import record_warnings

KILLED_WRITER_SCRIPT = """
import os, pathlib, signal, sys
from rcgan_jax.runtime import filesystem
with filesystem.replace_atomically(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@contextmanager
def fail_one_write(byte_limit):
    """The first write past `byte_limit` fails, as on a disk that is full for a moment."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, limits))
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_limit, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".nii"])
def test_a_write_that_fails_at_any_offset_leaves_the_previous_samples(tmp_path, suffix):
    def write_samples(seed):
        with outputs.open_sample_writer(tmp_path / f"out{suffix}", 2) as output:
            for index, samples in enumerate(np.random.default_rng(seed).random((2, 2, 32, 32), "f")):
                output.write_slice(index, {"samples": samples})

    write_samples(0)
    expected = read_files(tmp_path)
    for byte_limit in range(0, max(map(len, expected.values())), 1000):
        with pytest.raises(OSError, match="too large.*out"), fail_one_write(byte_limit):
            write_samples(1)
        assert read_files(tmp_path) == expected


def test_a_set_of_files_is_unchanged_if_its_last_write_fails(tmp_path):
    filesystem.write_files(tmp_path, {"a": b"old", "b": b"old", "c": b"old"})
    contents = {"a": b"new", "b": None, "c": bytes(100)}
    with pytest.raises(OSError, match="too large"), fail_one_write(50):
        filesystem.write_files(tmp_path, contents)
    assert read_files(tmp_path) == dict.fromkeys("abc", b"old")
    filesystem.write_files(tmp_path, contents)
    assert read_files(tmp_path) == {"a": b"new", "c": bytes(100)}


def test_only_the_temporary_files_of_dead_processes_are_removed(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path / "a"], timeout=120)
    assert killed.returncode == -signal.SIGKILL and len(list(tmp_path.iterdir())) == 1
    live_names = [f".rcgan-jax.{host}.{os.getpid()}.00000000.partial" for host in (filesystem.HOST_DIGEST, "0" * 8)]
    user_name, old_name = ".notes.partial", ".rcgan-jax.11111111.1.00000000.partial"
    for name in (*live_names, user_name, old_name):
        (tmp_path / name).touch()
    for name in (user_name, old_name):
        os.utime(tmp_path / name, (0, 0))
    filesystem.write_text(tmp_path / "b", "complete")
    assert set(read_files(tmp_path)) == {*live_names, user_name, "b"}


def test_eviction_deletes_the_least_recently_used_files(tmp_path):
    for last_use, name in enumerate("bca"):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (last_use, last_use))
    evict_files(tmp_path.iterdir(), 25)
    assert set(read_files(tmp_path)) == {"a", "c"}


def test_the_data_cache_evicts_only_its_own_unused_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_directory, "MAX_CACHE_BYTES", 0)
    unused, requested, recent, user = (tmp_path / name / "squares" for name in ("a" * 20, "b" * 20, "c" * 20, "mine"))
    for path in (unused, requested, recent, user):
        filesystem.write_text(path, "patches")
        os.utime(path, None if path == recent else (0, 0))
    for name in ("b" * 20, "d" * 20):
        cache_directory.make_cache_directory(tmp_path, name)
    assert set(tmp_path.glob("*/squares")) == {requested, recent, user}


def test_recorded_warnings_have_no_paths_and_are_still_printed(monkeypatch, capsys):
    logger = logging.getLogger("rcgan_jax")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", False)
    with record_warnings() as log:
        logger.warning("%s has %d coils.", "/clinic/a.h5", 2)
        logger.warning("%s is blank.", "b.h5")
    assert log.get_messages(excluded_names={"b.h5"}) == ["The input has 2 coils."]
    assert "/clinic/a.h5 has 2 coils." in capsys.readouterr().err
