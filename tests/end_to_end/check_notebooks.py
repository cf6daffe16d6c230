"""The notebooks through nbclient, in a new environment with Colab's versions. They install the committed HEAD."""

import json
import os
import subprocess
import sys
from datetime import datetime

import h5py
import numpy as np
import pytest
from notebooks import COLAB, read_notebook

# From googlecolab/backend-info, for February 2026. Its Python is 3.12: COLAB_PYTHON names such an interpreter.
PREINSTALLED = """
    jax==0.7.2 jaxlib==0.7.2 numpy==2.0.2 scipy==1.16.3 matplotlib==3.10.0 h5py==3.15.1 flax==0.11.2 optax==0.2.7
    ipykernel==6.17.1 ipython==7.34.0 ipywidgets==7.7.1 jupyter_client==7.4.9 matplotlib-inline==0.2.1 nbclient==0.10.4
    orbax-checkpoint==0.11.33 grain==0.2.15 array_record==0.8.3 etils==1.13.0 tensorstore==0.1.81 ml_dtypes==0.5.4
    tensorflow-cpu==2.19.0 tensorflow-datasets==4.9.9 tensorflow-metadata==1.17.3 protobuf==5.29.6 absl-py==1.4.0
    fsspec==2025.3.0 gcsfs==2025.3.0 filelock==3.24.3 pillow==11.3.0 psutil==5.9.5 typing_extensions==4.15.0
"""
EXECUTE_SCRIPT = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
client = nbclient.NotebookClient(notebook, timeout=1800)
client.comm_open_handlers = {}  # its emulation of the Output widget makes it miss the kernel's reply at times
try:
    client.execute()
finally:
    nbformat.write(notebook, sys.argv[1])
"""
SHORT_RUN = ["--config.train.steps=4", "--config.train.batch_size=1", "--config.validation.examples=3"]
SETTINGS = {"REPOSITORY_URL": COLAB.parent.as_uri(), "DEMO_OPTIONS": SHORT_RUN, "FINE_TUNING_OPTIONS": SHORT_RUN}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("colab")
    subprocess.run([os.environ.get("COLAB_PYTHON", sys.executable), "-m", "venv", directory / "venv"], check=True)
    subprocess.run([directory / "venv/bin/pip", "install", "-q", "uv"], check=True)
    subprocess.run([directory / "venv/bin/python", "-m", "uv", "pip", "install", *PREINSTALLED.split()], check=True)
    return directory


def execute_notebook(directory, name, preimported="numpy, matplotlib.pyplot", **settings):
    """Return the executed code cells and the error output. Colab's kernel starts with some packages imported."""
    notebook, path = read_notebook(name, **SETTINGS | settings), directory / f"{name}.ipynb"
    notebook["cells"][1]["source"] = f"import {preimported}\n" + notebook["cells"][1]["source"]
    path.write_text(json.dumps(notebook))
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("JAX_", "XLA_"))}
    environment["PATH"] = f"{directory}/venv/bin:{environment['PATH']}"
    command = ["python", "-c", EXECUTE_SCRIPT, path]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    return cells, result.stderr if result.returncode else ""


def test_the_quick_start_installs_without_a_restart_and_keeps_numpy(directory):
    cells, error = execute_notebook(directory, "quick_start")
    assert not error, error
    assert list(directory.glob("venv/lib/*/site-packages/numpy-2.0.2.dist-info"))
    assert (directory / "runs/fine_tuned/report.html").exists()
    assert "image/png" in json.dumps(cells)  # the slider's function would display an exception instead of raising it
    times = [datetime.fromisoformat(cell["metadata"]["execution"]["shell.execute_reply"]) for cell in cells]
    print("Seconds from the installation to the end of each cell:", [(time - times[0]).seconds for time in times])


def test_the_scan_notebook_reads_an_array_and_stops_at_a_failure(directory):
    cells, error = execute_notebook(directory, "your_own_scan")
    assert not error and ".zip" in json.dumps(cells[-1]["outputs"]), error
    with h5py.File(directory / "simulated_scan.h5") as scan:
        np.savez(directory / "scan.npz", kspace=scan["kspace"][:])
    assert not execute_notebook(directory, "your_own_scan", SCAN="scan.npz", AXES="slices,coils,height,width")[1]
    cells, error = execute_notebook(directory, "your_own_scan", SCAN="absent.npz")
    assert "exit status 1" in error and "image/png" not in json.dumps(cells) and not cells[-1]["outputs"]


def test_the_jax_notebook_restarts_if_it_upgrades_an_imported_package(directory):
    subprocess.run([directory / "venv/bin/pip", "uninstall", "-qy", "rcgan-jax"], check=True)
    subprocess.run([directory / "venv/bin/pip", "install", "-q", "--no-deps", "ml-collections==1.0.0"], check=True)
    cells, error = execute_notebook(directory, "inside_your_jax_code", preimported="ml_collections")
    assert error and "the runtime restarts" in json.dumps(cells[0]["outputs"])
    cells, error = execute_notebook(directory, "inside_your_jax_code")
    assert not error and "new truths" in json.dumps(cells[-2]["outputs"]), error
