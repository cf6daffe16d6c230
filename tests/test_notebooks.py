"""The notebooks in colab/. They run in this process, to share its compiled programs, and at a reduced size."""

import re
import runpy
import shutil
import subprocess
import zipfile

import h5py
import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import SMALL_MRI, format_flags
from notebooks import COLAB, read_notebook

import rcgan_jax
from rcgan_jax.cli import main as cli
from rcgan_jax.cli.main import main
from rcgan_jax.data.phantoms import write_phantoms

PREPARE = runpy.run_path(str(COLAB / "prepare.py"))


def add_small_settings(arguments):
    return arguments + format_flags(SMALL_MRI if arguments[0] in ("demo", "train") else {})


def execute_notebook(name, variables=None, **settings):
    """Return the notebook's variables. `settings` replace the values that a user would edit."""
    variables = {} if variables is None else variables
    for cell in read_notebook(name, **settings)["cells"]:
        if cell["cell_type"] == "code":
            exec(cell["source"], variables)
    return variables


@pytest.fixture
def demo(mri_run, scan_directory, tmp_path, monkeypatch):
    """A small demo that has taken its last step, so that training resumes there and compiles nothing."""
    run = shutil.copytree(mri_run, tmp_path / "runs/demo", ignore=shutil.ignore_patterns("metrics.json"))
    shutil.copytree(scan_directory, run / "phantoms")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rcgan_jax.cli.commands.DEMO_SCAN_COUNTS", {})
    monkeypatch.setattr(cli, "main", lambda arguments: main(add_small_settings(arguments)))
    example_scan = min((scan_directory / "multicoil_holdout").iterdir())
    monkeypatch.setattr("rcgan_jax.data.phantoms.write_example_scan", lambda path, _: shutil.copy(example_scan, path))
    monkeypatch.setattr(plt, "show", lambda: (plt.gcf().canvas.draw(), plt.close()))
    return run


@pytest.mark.parametrize("path", PREPARE["NOTEBOOKS"], ids=lambda path: path.stem)
def test_notebooks_have_no_outputs_and_share_the_install_cell(path):
    text = path.read_text(encoding="utf-8")
    assert PREPARE["prepare_notebook"](text) == text, "run `python colab/prepare.py`"
    assert set(re.findall(r"\brcgan_jax\.(\w+)", text.replace("rcgan_jax.cli.main import main", ""))) <= set(
        rcgan_jax.__all__
    )


def test_the_quick_start_beats_zero_filling_and_follows_its_slider(demo, monkeypatch):
    # Only the end-to-end check fine-tunes, since that compiles the pretrained model's training step.
    monkeypatch.setattr(cli, "main", lambda arguments: arguments[0] != "train" and main(add_small_settings(arguments)))
    variables = execute_notebook("quick_start", RUN="runs/demo")
    errors = [np.linalg.norm(x - variables["truth"]) for x in (variables["images"].mean(0), variables["zero_filled"])]
    assert errors[0] < errors[1] and (demo / "metrics.json").exists()
    variables["slider"].value = 2
    assert variables["draw_samples"].cache_info().currsize == 2
    assert [variables["make_mask"](acceleration).sum() for acceleration in (2, 3)] == [16, 11]


def test_the_scan_notebook_takes_a_users_files(demo, scan_directory):
    run = str(demo.rename("my run's $HOME"))
    settings = {"RUN": run, "TRAINING_SCANS": str(scan_directory), "CONFIG": "mri_tiny"}
    variables = execute_notebook("your_own_scan", SCAN=str(scan_directory / "multicoil_holdout"), **settings)
    assert variables["middle"] == 2 and len(zipfile.ZipFile(variables["archive"]).namelist()) == 2


def test_the_scan_notebook_reads_an_array_and_stops_at_a_failure(demo, scan_directory, capsys):
    with h5py.File(min(scan_directory.glob("*/*.h5"))) as scan:
        np.savez("scan.npz", kspace=scan["kspace"][:])
    variables = execute_notebook("your_own_scan", SCAN="scan.npz", RUN="runs/demo", AXES="slices,coils,height,width")
    assert variables["panels"]["Standard deviation"].max() > 0
    with pytest.raises(RuntimeError, match="exit status 1"):
        execute_notebook("your_own_scan", variables, SCAN="scan.npz", RUN="runs/demo")
    assert variables["archive"] is None and "--axes" in capsys.readouterr().err


@pytest.mark.parametrize("failure_count", range(3))
def test_the_install_cell_drops_one_pin_after_each_conflict(monkeypatch, failure_count):
    variables, commands = {}, []
    exec(PREPARE["INSTALL_CELL"], variables)

    def run_installer(command, **_):  # the first command installs uv
        commands.append(command)
        return subprocess.CompletedProcess(command, 1 < len(commands) <= 1 + failure_count)

    monkeypatch.setattr(subprocess, "run", run_installer)
    variables["REPOSITORY_URL"] = "file:///checkout"
    variables["install_package"]()
    pins = [f"numpy=={np.__version__}", f"jax=={jax.__version__}"]
    assert [word for word in commands[-1] if "==" in word] == pins[: 2 - failure_count]
    assert variables["choose_extra"]({"jax-cuda13-plugin": "0.7.2"}) == "[cuda13]"


def test_the_jax_notebook_compiles_once_and_covers(demo, capsys):
    (demo / "metrics.json").touch()
    scan_counts = {"multicoil_holdout": 4}  # enough for conformal calibration
    write_phantoms(demo / "phantoms", scan_counts, slice_count=4, coil_count=8, size=32)
    variables = execute_notebook("inside_your_jax_code")
    assert capsys.readouterr().out.count("Compiling") == 1
    assert variables["covered"].mean() > 0.6
    assert rcgan_jax.load("sampler").generator == variables["sampler"].generator
