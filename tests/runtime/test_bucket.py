"""Runs and caches at gs:// paths, through the real clients and a local mock server.

Only child processes use such paths, so that every client starts with the mock server's address.
"""

import itertools
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from bucket_server import serve_bucket, upload_directory
from helpers import SMALL_GAUSSIAN, format_flags, read_untimed_history
from PIL import Image
from processes import start_processes, wait_for_processes

import rcgan_jax
from rcgan_jax.io import runs

pytestmark = pytest.mark.slow

# Prints a digest of the training slices, the scans' digests and the first held-out example.
PREPARE_SCRIPT = """
import hashlib, sys, rcgan_jax
from rcgan_jax.data import scan_cache
from rcgan_jax.data.problem import TestRequest
from rcgan_jax.problems import mri
data_path, cache_dir, scan_cache.RESERVED_BYTES = *sys.argv[1:3], int(sys.argv[3])
settings = {"data.size": 32, "data.path": data_path, "data.cache_dir": cache_dir, "data.compact_cache": True}
problem = mri.MriProblem(rcgan_jax.get_config("mri_tiny", settings))
splits = problem.prepare_data()
images = [record["image"] for record in problem.training_slices]
images.append(next(iter(problem.load_test_sets(TestRequest(splits))[1]))[0].x)
print(hashlib.sha256(b"".join(image.tobytes() for image in images)).hexdigest(), splits, problem.compute_data_digests())
"""
LEASE_SCRIPT = """
import time
from rcgan_jax.runtime import filesystem
from rcgan_jax.training import lock
lock.RENEWAL_SECONDS, run, tokens = 0.05, filesystem.parse_path("gs://bucket/run"), set()
with lock.acquire_run_lock(run):
    while len(tokens) < 5:
        tokens.add((run / lock.LOCK_FILE).read_bytes())
        time.sleep(0.02)
"""
MIRROR_SCRIPT = """
import sys
from rcgan_jax.data.image_sources import open_image_dataset
for path in sys.argv[1:]:
    print(open_image_dataset(path, "").keys)
"""


@pytest.fixture
def requests():
    """The (method, path) of each request that the server has received."""
    return []


@pytest.fixture
def inject_failure():
    return lambda method, path: None


@pytest.fixture
def objects(monkeypatch, requests, inject_failure):
    with serve_bucket(lambda *request: requests.append(request) or inject_failure(*request)) as (stored, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield stored


def run_python(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], timeout=120, text=True)


def test_a_killed_run_in_a_bucket_resumes_past_a_damaged_checkpoint_and_a_live_one_is_locked(objects, tmp_path):
    def start_training(**settings):
        return start_processes(
            "train", "--config", "gaussian", "--workdir", "gs://bucket/run", *format_flags(base_settings | settings)
        )

    base_settings = SMALL_GAUSSIAN | {"optimizer.schedule_steps": 40}
    (first,) = start_training(**{"train.steps": 10**6, "validation.every": 10})
    try:
        while "run/checkpoints/30/commit_success.txt" not in objects and first.poll() is None:
            time.sleep(0.05)
        assert first.poll() is None, first.communicate()[1]
        assert "another process is training there" in wait_for_processes(start_training(), expected_status=1)[0]
    finally:
        first.kill()
        first.communicate()
    for name in list(objects):
        step = name.split("/")[2] if name.startswith("run/checkpoints/") else ""
        if step.isdecimal() and int(step) > 30 or name == f"run/{runs.SAMPLER_FILE}":
            del objects[name]
        elif step == "30" and "/d/" in name:
            objects[name] = b"", 1
    (stderr,) = wait_for_processes(start_training())
    assert "Resuming from step 20" in stderr and "Traceback" not in stderr

    rcgan_jax.train(rcgan_jax.get_config("gaussian", base_settings), tmp_path / "local", report=False)
    (tmp_path / runs.HISTORY_FILE).write_bytes(objects[f"run/{runs.HISTORY_FILE}"][0])
    assert read_untimed_history(tmp_path) == read_untimed_history(tmp_path / "local")
    assert {"report.html", "tensorboard", "damaged_checkpoints"} <= {name.split("/")[1] for name in objects}
    wait_for_processes(start_processes("export", "gs://bucket/run", "--out", "gs://bucket/export"))
    wait_for_processes(start_processes("evaluate", "gs://bucket/run"))
    assert objects[f"export/{runs.SAMPLER_FILE}"][0] == objects[f"run/{runs.SAMPLER_FILE}"][0]
    assert json.loads(objects[f"run/{runs.METRICS_FILE}"][0])["examples"] == 512


def test_scans_and_their_cache_are_read_from_a_bucket(objects, requests, scan_directory, tmp_path, monkeypatch):
    def prepare_on(machine, reserved_bytes=0):
        """Return the script's output, and the training scans that it downloaded."""
        requests.clear()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        output = run_python(PREPARE_SCRIPT, "gs://bucket/scans", "gs://bucket/cache", reserved_bytes)
        return output, [path for _, path in requests if "multicoil_train/" in path and "alt=media" in path]

    upload_directory(objects, scan_directory, "scans")
    objects["scans/multicoil_train/notes.txt"] = b"", 1
    expected, no_room = run_python(PREPARE_SCRIPT, scan_directory, tmp_path / "local", 0), 10**18
    output, downloads = prepare_on("small disk", no_room)
    assert output == expected and len(downloads) == 2 * 6  # to index and to prepare each
    assert not list(tmp_path.glob("small disk/**/slices-*"))

    del objects[next(name for name in objects if name.endswith(".scans/5"))]  # as after a preemption
    output, downloads = prepare_on("large disk")
    assert output == expected and len(downloads) == 1
    assert len(list(tmp_path.glob("large disk/**/slices-*"))) == 2

    objects["scans/multicoil_train/phantom_0_000.h5"] = b"replaced", 2
    arguments = "--config.data.path=gs://bucket/scans/", "--config.data.cache_dir=gs://bucket/cache"
    training = start_processes("train", "--config", "mri_tiny", "--workdir", tmp_path / "run", *arguments)
    assert "gs://bucket/scans/multicoil_train/phantom_0_000.h5: not a readable" in wait_for_processes(training, 1)[0]


def test_images_are_read_from_a_bucket(objects, tmp_path):
    (directory := tmp_path / "images/class").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
    np.save(tmp_path / "stack.npy", pixels)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(directory / f"{index}.png")
    upload_directory(objects, tmp_path, "data")
    paths = [f"{root}/{name}" for root in (tmp_path, "gs://bucket/data") for name in ("images", "stack.npy")]
    lines = run_python(MIRROR_SCRIPT, *paths).splitlines()
    assert lines[:2] == lines[2:] and "class/2.png" in lines[2]


def fail_second_upload(method, path, upload_counter=itertools.count()):  # noqa: B008
    """gcsfs raises a 409 at once, as the same HttpError as a transient status after its last retry."""
    return 409 if method == "POST" and "uploadType=part" not in path and next(upload_counter) == 1 else None


@pytest.mark.parametrize("inject_failure", [fail_second_upload])
def test_the_lease_is_renewed_after_a_failed_renewal(objects, requests):
    run_python(LEASE_SCRIPT)
    assert sum(method == "POST" for method, _ in requests) >= 6 and not objects
