import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import jax
import numpy as np
import pytest

import rcgan_jax
from rcgan_jax.runtime import program_cache
from rcgan_jax.runtime.program_cache import jit_with_disk_cache


@pytest.fixture
def traces():
    return []


@pytest.fixture
def run_cached_scale(traces):
    nonce = uuid.uuid4()  # the compilation cache may outlive the test session

    def scale_input(factor, x):
        def scale_tree(tree):
            traces.append(factor)
            return {"scaled": factor * tree["x"]}

        return jit_with_disk_cache(scale_tree, f"{nonce} {factor}")({"x": x})["scaled"]

    return scale_input


def test_a_stored_program_is_not_traced_again(run_cached_scale, traces):
    assert run_cached_scale(2, np.float32([1, 2])).tolist() == [2, 4]
    assert run_cached_scale(2, np.float32([3, 4])).tolist() == [6, 8]
    assert traces == [2]


def test_another_identity_shape_or_setting_is_traced_again(run_cached_scale, traces):
    x = np.ones(1, "f")
    assert [run_cached_scale(2, x).sum(), run_cached_scale(3, x).sum(), run_cached_scale(2, x.repeat(2)).sum()] == [
        2,
        3,
        4,
    ]
    with jax.default_matmul_precision("highest"):
        run_cached_scale(2, x)
    assert traces == [2, 3, 2, 2]


def test_editing_a_model_file_invalidates_stored_programs(tmp_path):
    source_directory = Path(rcgan_jax.__file__).parent
    package = shutil.copytree(source_directory, tmp_path / "rcgan_jax", ignore=shutil.ignore_patterns("__pycache__"))
    script = f"from {jit_with_disk_cache.__module__} import jit_with_disk_cache as jit; "
    script += "jit(lambda x: print('traced') or x, 'copy')(1.0)"

    def count_traces():
        """A child process imports the copy, which is in its working directory."""
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=120).count(b"traced")

    assert [count_traces(), count_traces()] == [1, 0]
    with (package / "models/unet.py").open("a") as file:
        file.write("LEVELS = 3\n")
    assert count_traces() == 1


def test_an_unwritable_cache_falls_back_to_tracing(run_cached_scale, traces, monkeypatch, tmp_path):
    (tmp_path / "traced").touch()
    monkeypatch.setattr(program_cache.filesystem, "parse_path", lambda directory: tmp_path)
    assert [run_cached_scale(2, np.float32(1)) for _ in range(2)] == [2, 2]
    assert traces == [2, 2]


def test_a_truncated_program_is_traced_and_stored_again(run_cached_scale, traces, monkeypatch, tmp_path):
    redirects = {jax.config.jax_compilation_cache_dir: tmp_path}
    monkeypatch.setattr(program_cache.filesystem, "parse_path", lambda path: redirects.get(path, path))
    run_cached_scale(2, np.float32(1))
    (path,) = (tmp_path / "traced").iterdir()
    path.write_bytes(path.read_bytes()[:500])
    assert [run_cached_scale(2, np.float32(1)) for _ in range(2)] == [2, 2]
    assert traces == [2, 2]
