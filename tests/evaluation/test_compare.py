import csv
import json
import re
import shutil

import h5py
import numpy as np
import pytest
from helpers import FORMAT_1_DIRECTORY, SMALL_MRI, assert_rejected, compute_centred_fft2, run_cli
from PIL import Image

import rcgan_jax
from rcgan_jax.evaluation import comparison
from rcgan_jax.evaluation.baselines import CLASSICAL_METHODS
from rcgan_jax.metrics.quality import compute_fastmri_metrics
from rcgan_jax.ops.spatial import crop_or_pad_centre
from rcgan_jax.physics.fastmri_masks import sample_fastmri_mask

DATA = {key: value for key, value in SMALL_MRI.items() if key.startswith(("data.", "mask.", "optimizer."))}
BASELINES = {
    "varnet_tiny": {"generator.cascades": 2, "generator.pools": 1, "generator.maps_pools": 1, "train.steps": 150},
    "score_tiny": {"generator.widths": (12,), "generator.sampler.levels": 30, "train.steps": 400},
}


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def train_baseline(name, scans, directory):
    config = rcgan_jax.get_config(name, DATA | BASELINES[name] | {"data.path": str(scans)})
    rcgan_jax.train(config, directory, report=False)
    return directory


@pytest.fixture(autouse=True)
def shorten_timing(monkeypatch):
    monkeypatch.setattr(comparison, "MIN_TIMING_SECONDS", 1e-9)


@pytest.fixture(scope="module")
def varnet(scan_directory, tmp_path_factory):
    return train_baseline("varnet_tiny", scan_directory, tmp_path_factory.mktemp("runs") / "=var|net")


def test_the_table_has_zero_filling_and_each_runs_own_scores(mri_run, varnet, scan_directory, tmp_path, capsys):
    data, out = scan_directory / "multicoil_holdout", tmp_path / "out"
    assert run_cli("compare", mri_run, varnet, "--data", data, "--out", out, "--quick") == 0
    zero_row, *classical_rows, rcgan_row, varnet_row = table_rows = read_csv(out / "table.csv")
    assert [row["method"] for row in table_rows] == ["Zero filling", *CLASSICAL_METHODS, "mri", "'=var|net"]
    assert all(float(row["psnr"]) > float(zero_row["psnr"]) + 1 for row in classical_rows)
    expected = rcgan_jax.evaluate(mri_run, data, report=False)
    assert [float(rcgan_row[key]) for key in ("psnr", "ssim", "apsd")] == [
        expected[key] for key in ("psnr", "ssim", "apsd")
    ]
    rows = json.loads((out / "comparison.json").read_text())["rows"]
    assert [row["psnr_input"] for row in rows.values()] == pytest.approx([float(zero_row["psnr"])] * 5, abs=1e-3)
    assert float(varnet_row["psnr"]) > float(zero_row["psnr"]) + 1
    assert varnet_row["coverage_90"] == varnet_row["apsd"] == "" and float(varnet_row["seconds_per_sample"]) > 0
    table = (out / "table.md").read_text()
    assert table in capsys.readouterr().out and "| =var\\|net |" in table and f"| {expected['psnr']:.2f} ± " in table
    assert (expected["subjects"], expected["examples"]) == (2, 16)
    assert [float(rcgan_row[f"psnr_{end}"]) for end in ("low", "high")] == expected["intervals"]["psnr"]
    assert expected["calibration"]["observed"][-1] == expected["coverage_90"]
    slices = [row for row in read_csv(out / "slices.csv") if row["method"] == "mri"]
    assert np.mean([float(row["psnr"]) for row in slices]) == pytest.approx(expected["psnr"])
    assert len({(row["file"], row["mask_set"], row["slice"]) for row in slices}) == 16
    differences = {tuple(row.values())[:3]: row["difference"] for row in read_csv(out / "differences.csv")}
    actual_difference = float(differences["mri", "Zero filling", "psnr"])
    assert actual_difference == pytest.approx(expected["psnr"] - expected["psnr_input"], abs=1e-3)
    assert Image.open(out / "figure.png").width > 900


@pytest.mark.slow
def test_another_tools_zero_filling_scores_like_the_built_in_one_without_any_weights(
    mri_run, scan_directory, tmp_path, capsys
):
    data, tool, out = tmp_path / "patient_name", tmp_path / "other_tool", tmp_path / "out"
    data.mkdir()
    tool.mkdir()
    expected_volumes = []
    for name, source in zip(("=1+1.h5", "b.h5"), sorted((scan_directory / "multicoil_holdout").iterdir()), strict=True):
        with h5py.File(shutil.copy(source, data / name)) as file:
            kspace = file["kspace"][:]
        mask = sample_fastmri_mask("fastmri_equispaced_4", kspace.shape[-1], name)
        truth, images = (
            crop_or_pad_centre(np.linalg.norm(compute_centred_fft2(k, (2, 3), inverse=True), axis=1), (32, 32), 1)
            for k in (kspace, kspace * mask)
        )
        np.save(tool / name.replace(".h5", ".npy"), images)
        expected_volumes.append({key: float(value) for key, value in compute_fastmri_metrics(truth, images).items()})
    arguments = ("compare", mri_run, "--data", data, "--out", out, "--reconstructions", tool, "--weights-dir", data)
    assert_rejected(capsys, run_cli(*arguments), "random masks")
    assert run_cli(*arguments, "--acceleration", "fastmri_equispaced_4") == 0
    volumes = read_csv(out / "volumes.csv")
    for method in ("Zero filling", "other_tool"):
        rows = [row for row in volumes if row["method"] == method]
        assert [row["file"] for row in rows] == ["'=1+1.h5", "b.h5"]
        for row, expected in zip(rows, expected_volumes, strict=True):
            assert {key: float(row[f"fastmri_{key}"]) for key in expected} == pytest.approx(expected, abs=1e-4)
    assert all(row[key] == "" for row in read_csv(out / "table.csv") for key in ("cfid", "fid", "lpips", "dists"))
    table = (out / "table.md").read_text()
    assert "| CFID |" in table and re.search("No CFID, FID.*: the weights directory has no vgg16.safetensors", table)
    assert re.search("No .*LPIPS.*: the", table) and "scaled" not in table
    assert not any(b"patient_name" in path.read_bytes() for path in out.iterdir())
    assert {path.name for path in out.iterdir() if b"b.h5" in path.read_bytes()} == {"volumes.csv", "slices.csv"}


def test_varnet_writes_one_estimate(varnet, scan_directory, tmp_path):
    scan = next((scan_directory / "multicoil_holdout").iterdir())
    assert run_cli("sample", varnet, scan, "--out", tmp_path / "a.h5", "--complex") == 0
    with h5py.File(tmp_path / "a.h5") as file, h5py.File(scan) as source:
        truth = np.linalg.norm(compute_centred_fft2(source["kspace"][:], (2, 3), inverse=True), axis=1)
        assert set(file) == {"mask", "reconstruction", "reconstruction_complex"}
        assert np.corrcoef(file["reconstruction"][:].ravel(), truth.ravel())[0, 1] > 0.9
        assert run_cli("sample", varnet, scan, "--out", tmp_path / "a.npy") == 0
        assert np.load(tmp_path / "a.npy").shape == file["reconstruction"].shape
    assert run_cli("sample", varnet, scan, "--out", tmp_path / "a.png") == 0


def test_incompatible_runs_and_existing_user_files_are_rejected(mri_run, scan_directory, tmp_path, capsys):
    arguments = ("--data", scan_directory / "multicoil_holdout", "--out", tmp_path, "--quick")
    assert_rejected(capsys, run_cli("compare", mri_run, FORMAT_1_DIRECTORY / "gaussian", *arguments), "GaussianProblem")
    assert_rejected(capsys, run_cli("compare", mri_run, mri_run, *arguments), "each once")
    assert not list(tmp_path.iterdir())
    (tmp_path / "table.csv").write_text("mine")
    assert_rejected(capsys, run_cli("compare", mri_run, *arguments), "table.csv", "not be overwritten")
    (tmp_path / "comparison.json").write_text(
        '{"creator": "rcgan-jax compare", "split": "", "rows": {"table.tex": {}}}'
    )
    (tmp_path / "table.tex").write_text("mine")
    assert_rejected(capsys, run_cli("compare", mri_run, *arguments), "table.tex", "not be overwritten")


@pytest.mark.slow
def test_the_score_sampler_beats_zero_filling_and_its_settings_can_change_afterwards(scan_directory, tmp_path):
    run = train_baseline("score_tiny", scan_directory, tmp_path / "score")
    shutil.copytree(scan_directory / "multicoil_holdout", tmp_path / "one")
    max((tmp_path / "one").iterdir()).unlink()
    langevin = rcgan_jax.evaluate(run, tmp_path / "one", acceleration=2.5)
    dps = ("--config.generator.sampler.name=dps", "--config.generator.sampler.levels=40")
    assert run_cli("evaluate", run, "--data", tmp_path / "one", "--acceleration", 2.5, *dps) == 0
    changed = json.loads((run / "metrics.json").read_text())
    assert langevin["psnr"] > langevin["psnr_input"] + 1 and langevin["apsd"] > 0
    assert changed["psnr_input"] + 1 < changed["psnr"] < np.inf and changed["psnr"] != langevin["psnr"]
