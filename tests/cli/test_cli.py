import json
import shutil
from html.parser import HTMLParser

import h5py
import jax
import numpy as np
import pytest
from helpers import (
    HEADER_TEMPLATE,
    SMALL_MRI,
    assert_rejected,
    compute_centred_fft2,
    compute_relative_error,
    format_flags,
    make_equispaced_mask,
    run_cli,
    write_scan,
)

import rcgan_jax
from rcgan_jax.ops.random import derive_keys, fold_in_keys
from rcgan_jax.physics import MulticoilMRI, views
from rcgan_jax.physics.simulation import simulate_kspace


def make_phantom_kspace(slices=2, coils=4, size=32):
    return simulate_kspace(np.random.default_rng(7), slices, coils, size)


def read_datasets(path):
    with h5py.File(path) as file:
        return {name: values[()] for name, values in file.items()}


def test_sample_beats_zero_filling_in_the_scans_own_units_and_size(mri_run, tmp_path, capsys):
    images = (
        np.pad(compute_centred_fft2(make_phantom_kspace(), (2, 3), inverse=True), ((0, 0), (0, 0), (16, 16), (2, 2)))
        * 1e-5
    )
    images[0] = 0
    mask = make_equispaced_mask(36)
    kspace = (compute_centred_fft2(images, (2, 3)) * mask).astype(np.complex64)
    scan = write_scan(
        tmp_path / "é scan.h5",
        kspace,
        mask=mask,
        ismrmrd_header=HEADER_TEMPLATE.format(rows=32, columns=32, last=35, centre=18),
    )
    assert run_cli("sample", mri_run, scan, "--out", tmp_path / "out.h5", "--num-samples", 8, "--complex") == 0
    out = read_datasets(tmp_path / "out.h5")
    truth, zero_filled = (
        np.linalg.norm(x, axis=1)[1, 16:48, 2:34] for x in (images, compute_centred_fft2(kspace, (2, 3), inverse=True))
    )
    assert out["samples"].shape == out["samples_complex"].shape == (2, 8, 32, 32)
    assert compute_relative_error(out["reconstruction"][1], truth) < 0.7 * compute_relative_error(zero_filled, truth)
    assert compute_relative_error(np.abs(out["samples_complex"]), out["samples"]) < 0.1
    np.testing.assert_allclose(out["reconstruction"], out["samples"].mean(1), rtol=1e-5)
    np.testing.assert_allclose(out["std"], out["samples"].std(1, ddof=1), rtol=1e-3)
    assert not out["samples"][0].any() and not out["samples_complex"][0].any()
    assert "fully sampled" not in capsys.readouterr().err


def test_sample_logs_undersampling_and_out_of_distribution_scans(mri_run, scan_directory, tmp_path, capsys):
    assert run_cli("sample", mri_run, scan_directory / "multicoil_holdout", "--out", tmp_path / "a") == 0
    stderr = capsys.readouterr().err
    assert "is fully sampled" in stderr and "outside" not in stderr
    options = ("--out", tmp_path / "b", "--seed", 1, "--acceleration", 4)
    assert run_cli("sample", mri_run, scan_directory / "multicoil_holdout", *options) == 0
    assert "outside what the run was trained on (acceleration" in capsys.readouterr().err
    with h5py.File(min((tmp_path / "b").iterdir())) as file:
        assert "The input lies outside what the run was trained on" in file.attrs["warnings"]
    assert run_cli("sample", mri_run, scan_directory / "multicoil_holdout", "--out", tmp_path / "b") == 0
    first, repeated = (
        [read_datasets(path)["samples"] for path in sorted((tmp_path / name).iterdir())] for name in "ab"
    )
    assert len(first) == 2
    np.testing.assert_array_equal(first, repeated)


def test_evaluate_names_its_split_and_scores_each_range(mri_run, tmp_path):
    assert run_cli("evaluate", mri_run, "--out", tmp_path / "m.json") == 0
    scores = json.loads((tmp_path / "m.json").read_text())
    assert scores["split"] == "multicoil_holdout: held-out test split"
    assert scores["examples"] == sum(group["examples"] for group in scores["groups"].values()) == 2 * 4 * 2
    assert scores["psnr"] > scores["psnr_input"] + 2 and 0.5 < scores["ssim"] < 1 and 0.5 < scores["coverage_90"] < 1
    assert scores["coverage_90_object"] == pytest.approx(0.9, abs=0.08)
    curve = [row["psnr"] for row in scores["averages"]]
    assert curve == sorted(curve) and curve[-1] == pytest.approx(scores["psnr"], abs=1e-3)


def test_evaluate_scores_undersampled_files_as_numpy_does_and_omits_their_names(mri_run, tmp_path):
    kspace, mask, name = make_phantom_kspace(slices=5), make_equispaced_mask(32), "<img src=x onerror=alert(1)>&.h5"
    full, partial = write_scan(tmp_path / "full" / name, kspace), write_scan(tmp_path / name, kspace * mask)
    assert run_cli("evaluate", mri_run, "--data", partial, "--truth", full.parent, "--out", tmp_path / "m.json") == 0
    scores = json.loads((tmp_path / "m.json").read_text())
    truth, zero_filled = (
        np.linalg.norm(compute_centred_fft2(k, (2, 3), inverse=True), axis=1) for k in (kspace, kspace * mask)
    )
    expected = np.mean(10 * np.log10(truth.max() ** 2 / np.mean((truth - zero_filled) ** 2, axis=(1, 2))))
    assert scores["examples"] == 5 and scores["psnr_input"] == pytest.approx(expected, abs=1e-3)

    sources, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: sources.extend(v for k, v in attributes if k in ("src", "href"))
    parser.handle_data = texts.append
    parser.feed((mri_run / "report.html").read_text(encoding="utf-8"))
    assert len(sources) == 4 and all(source.startswith("data:image/png") for source in sources)
    shared_text = "".join(texts) + json.dumps(scores)
    assert "onerror" not in shared_text and tmp_path.name not in shared_text
    assert scores["training_overlap"] == {"train": 0, "validation": 0, "total": 1}


def test_messages_name_the_next_step(mri_run, tmp_path, capsys):
    scan = write_scan(tmp_path / "scan.h5", make_phantom_kspace())
    assert_rejected(capsys, run_cli("sample", scan, mri_run, "--out", tmp_path / "out.h5"), "takes the run first")
    run = shutil.copytree(mri_run, tmp_path / "run")
    description = json.loads((run / "run.json").read_text())
    description["config"]["data"]["path"] = str(tmp_path / "moved")
    (run / "run.json").write_text(json.dumps(description))
    assert_rejected(capsys, run_cli("evaluate", run), "no longer at", "moved", "--data")


@pytest.fixture
def bad_inputs(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.h5").write_text("not HDF5")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    nan_kspace = make_phantom_kspace()
    nan_kspace[1, 0, 3, 3] = np.nan
    write_scan(tmp_path / "nan.h5", nan_kspace)
    write_scan(tmp_path / "real.h5", nan_kspace.real)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "nan.h5").read_bytes()[:5000])
    write_scan(tmp_path / "mixed" / "a.h5", make_phantom_kspace())
    write_scan(tmp_path / "mixed" / "b.h5", nan_kspace)
    write_scan(tmp_path / "blank" / "a.h5", make_phantom_kspace())
    write_scan(tmp_path / "blank" / "b.h5", 0 * make_phantom_kspace())
    write_scan(tmp_path / "partial" / "a.h5", make_phantom_kspace())
    write_scan(tmp_path / "partial" / "b.h5", make_phantom_kspace() * make_equispaced_mask(32))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "no such file"),
        ("empty", "holds no .h5"),
        ("text.h5", "not a readable HDF5"),
        ("photo.png", "is not a scan"),
        ("cut.h5", "truncated"),
        ("real.h5", "expected complex"),
        ("nan.h5", "NaN"),
        ("mixed", "NaN"),
    ],
)
def test_bad_scans_are_reported_and_leave_no_output(mri_run, bad_inputs, capsys, name, cause):
    assert_rejected(capsys, run_cli("sample", mri_run, bad_inputs / name, "--out", bad_inputs / "out"), name, cause)
    assert not (bad_inputs / "out").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data.path": ""}, "data.path is not set"),
        ({"data.path": "absent"}, "absent: no such file"),
        ({"data.path": "empty"}, "holds no .h5"),
        ({"data.path": "."}, "cut.h5: not a readable HDF5"),
        ({"data.path": "mixed"}, "b.h5: k-space holds NaN"),
        ({"data.path": "partial"}, "b.h5: is undersampled, so it holds no truth; --config dual_domain_scans"),
        ({"data.path": "blank"}, "b.h5: every slice is blank"),
        ({"data.path": "s3://bucket/scans"}, "mount any other as a directory"),
        ({"train.stpes": 3}, "no key train.stpes; did you mean train.steps?"),
        ({"train.steps": "many"}, "train.steps cannot be 'many'"),
        ({"train.steps": 0}, "train.steps is 0"),
        ({"mask.patterns": "spiral"}, "mask.patterns is 'spiral'"),
        ({"train.microbatches": 3}, "use 3 or 6"),
        ({"train.init_from": "empty"}, "not a run directory"),
    ],
)
def test_bad_training_input_is_reported_and_leaves_no_run(bad_inputs, capsys, monkeypatch, settings, cause):
    monkeypatch.chdir(bad_inputs)
    assert_rejected(
        capsys, run_cli("train", "--config", "mri_tiny", "--workdir", "run", *format_flags(SMALL_MRI | settings)), cause
    )
    assert not (bad_inputs / "run").exists()


def test_a_misspelt_key_in_a_config_file_is_named(tmp_path, capsys):
    source = "import rcgan_jax\ndef get_config():\n    c = rcgan_jax.get_config('gaussian')\n"
    source += "    c.train.stpes = 1\n    return c"
    (tmp_path / "mine.py").write_text(source)
    status = run_cli("train", "--config", tmp_path / "mine.py", "--workdir", tmp_path / "run")
    assert status == 1 and "stpes" in capsys.readouterr().err


def test_no_output_overwrites_a_users_file(mri_run, tmp_path, capsys):
    scan = write_scan(tmp_path / "scan.h5", make_phantom_kspace())
    before = scan.read_bytes()
    for command in (
        ("sample", mri_run, scan, "--out", scan),
        ("sample", mri_run, tmp_path, "--out", tmp_path),
        ("evaluate", mri_run, "--out", scan),
    ):
        assert_rejected(capsys, run_cli(*command), "will not be overwritten")
    assert scan.read_bytes() == before


def test_cli_samples_match_the_python_api_regardless_of_cached_programs(mri_run, tmp_path):
    kspace = simulate_kspace(np.random.default_rng(0), 4, 3, 16) * make_equispaced_mask(16)
    scan = write_scan(tmp_path / "scan.h5", kspace)
    unprojected = shutil.copytree(mri_run, tmp_path / "loose")
    description = json.loads((unprojected / "run.json").read_text())
    description["config"]["data_consistency"] = False
    (unprojected / "run.json").write_text(json.dumps(description))
    y = np.moveaxis(compute_centred_fft2(kspace, (2, 3), inverse=True), 1, -1).astype("F")
    for run, seed in ((mri_run, 1), (unprojected, 1), (mri_run, 2)):
        assert run_cli("sample", run, scan, "--out", tmp_path / "out.h5", "--num-samples", 2, "--seed", seed) == 0
        keys = fold_in_keys(derive_keys(jax.random.key(seed), np.arange(4)), 0)  # each slice is a batch of one
        expected = rcgan_jax.load(run).sample(keys, y, MulticoilMRI(make_equispaced_mask(16)), 2, view=views.rss)
        with h5py.File(tmp_path / "out.h5") as file:
            assert compute_relative_error(file["samples"][:], expected) < 1e-3


def test_an_output_that_ends_in_a_slash_is_a_directory(mri_run, tmp_path):
    scan = write_scan(tmp_path / "scan.h5", make_phantom_kspace(coils=8))
    assert run_cli("sample", mri_run, scan, "--out", f"{tmp_path}/new/", "--format", "npy") == 0
    assert np.load(tmp_path / "new/scan.npy").shape == (2, 32, 32, 32)
    assert run_cli("evaluate", mri_run, "--out", f"{tmp_path}/scores/") == 0
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["examples"] == 16


def test_invalid_output_suffix_and_mismatched_config_are_rejected(mri_run, tmp_path, capsys):
    assert_rejected(capsys, run_cli("evaluate", mri_run, "--out", tmp_path / "m.csv"), "m.csv", "JSON")
    assert_rejected(capsys, run_cli("evaluate", mri_run, "--config", "ct"), "problem ct", "run's is mri")


def test_a_run_of_a_later_format_is_rejected(mri_run, tmp_path, capsys):
    run = shutil.copytree(mri_run, tmp_path / "run")
    (run / "run.json").write_text(json.dumps({"format_version": 99}))
    assert_rejected(capsys, run_cli("evaluate", run), "format version 99")


def test_a_real_scan_is_sampled(mri_run, shared_directory, tmp_path):
    scan = shared_directory / "data/kspace/phantom_2ch_oversampled.h5"
    assert run_cli("sample", mri_run, scan, "--out", tmp_path / "out.h5", "--num-samples", 4) == 0
    assert (
        compute_relative_error(
            read_datasets(tmp_path / "out.h5")["reconstruction"], read_datasets(scan)["reconstruction_rss"]
        )
        < 0.25
    )


def test_a_simulated_two_coil_scan_with_readout_oversampling_is_sampled(mri_run, tmp_path):
    images = 1e-5 * compute_centred_fft2(make_phantom_kspace(slices=1, coils=2), (2, 3), inverse=True)
    kspace = compute_centred_fft2(np.pad(images, ((0, 0), (0, 0), (16, 16), (0, 0))), (2, 3)).astype(np.complex64)
    header = HEADER_TEMPLATE.format(rows=32, columns=32, last=31, centre=16)
    scan = write_scan(tmp_path / "scan.h5", kspace, ismrmrd_header=header)
    assert run_cli("sample", mri_run, scan, "--out", tmp_path / "out.h5", "--num-samples", 4) == 0
    output = read_datasets(tmp_path / "out.h5")
    assert not output["mask"].all()
    assert compute_relative_error(output["reconstruction"], np.linalg.norm(images, axis=1)) < 0.25
