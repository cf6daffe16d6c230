import base64

import pytest
from helpers import FORMAT_1_DIRECTORY

import rcgan_jax
from rcgan_jax.config import redact_paths
from rcgan_jax.errors import InputError
from rcgan_jax.evaluation.comparison import _make_run_labels
from rcgan_jax.evaluation.report import check_report_directory


@pytest.mark.parametrize("name", ["report.html", "overview.png", "training_report.html"])
def test_evaluate_rejects_a_users_file_before_scoring(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "super_resolution_evaluation").mkdir()
    (tmp_path / "super_resolution_evaluation" / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: exists"):
        rcgan_jax.evaluate(FORMAT_1_DIRECTORY / "methods/super_resolution", "absent")


def test_only_the_overview_that_its_report_embeds_is_replaceable(tmp_path):
    page = f'<title>run · rcgan-jax</title><img src="data:image/png;base64,{base64.b64encode(b"png").decode()}">'
    (tmp_path / "report.html").write_bytes(page.encode())
    (tmp_path / "overview.png").write_bytes(b"png")
    check_report_directory(tmp_path)
    (tmp_path / "overview.png").write_bytes(b"annotated png")
    with pytest.raises(InputError, match="overview.png: exists"):
        check_report_directory(tmp_path)


def test_labels_and_settings_hold_no_paths():
    assert _make_run_labels(["/jane/run", "/john/run", "hf://lab/knees"]) == ["run (1)", "run (2)", "knees (3)"]
    settings = {"operator.file": "jane.npy", "data.atlas": "/home/jane", "data.fit": "crop", "seed": 1}
    assert redact_paths(settings) == {"operator.file": "(stored)", "data.atlas": ""}
