"""The shipped weights, through the README's first commands."""

import h5py
import numpy as np
import pytest
from helpers import (
    assert_rejected,
    compute_centred_fft2,
    compute_relative_error,
    run_cli,
    sample_complex_normal,
    write_scan,
)

from rcgan_jax.io import runs


def test_the_pretrained_model_reconstructs_a_simulated_scan_with_calibrated_intervals(tmp_path):
    assert run_cli("simulate", "--out", tmp_path / "scan.h5") == 0
    assert run_cli("sample", "pretrained:mri", tmp_path / "scan.h5", "--out", tmp_path / "samples.h5") == 0
    with h5py.File(tmp_path / "scan.h5") as scan, h5py.File(tmp_path / "samples.h5") as output:
        kspace, mask, score = scan["kspace"][0], output["mask"][0], output["calibration_score"][0]
        mean, std = output["reconstruction"][0], output["std"][0]
    truth, zero_filled = (
        np.linalg.norm(compute_centred_fft2(k, (1, 2), inverse=True), axis=0) for k in (kspace, kspace * mask)
    )
    assert compute_relative_error(mean, truth) < 0.25 * compute_relative_error(zero_filled, truth)
    assert np.mean((abs(mean - truth) < 1.72 * std)[truth > 0.1]) == pytest.approx(0.9, abs=0.07)
    assert 0.6 < score < 1.4


def test_the_weights_fit_the_wheels_size_limit():
    assert sum(len(path.read_bytes()) for path in runs.find_run("pretrained:mri").iterdir()) < 10**7


def test_an_unknown_model_name_lists_the_known_ones(tmp_path, capsys):
    status = run_cli("sample", "pretrained:ct", tmp_path / "scan.h5", "--out", tmp_path / "samples.h5")
    assert_rejected(capsys, status, "pretrained:ct", "pretrained:mri")


def test_simulate_replaces_only_a_simulated_scan(tmp_path, capsys):
    path = tmp_path / "scan.h5"
    assert run_cli("simulate", "--out", path) == run_cli("simulate", "--out", path, "--seed", 1) == 0
    h5py.File(path, "w").close()
    assert_rejected(capsys, run_cli("simulate", "--out", path), "will not be overwritten")


def test_a_scan_without_a_sampled_centre_is_rejected(tmp_path, capsys):
    kspace = sample_complex_normal(0, 2, 2, 32, 32) * (np.arange(32) % 2 == 0)
    kspace[0] *= 0.01  # a slice of noise needs no centre
    scan = write_scan(tmp_path / "a.h5", kspace)
    status = run_cli("sample", "pretrained:mri", scan, "--out", tmp_path / "out.h5")
    assert_rejected(capsys, status, "a.h5: slice 1 has no fully sampled centre")
