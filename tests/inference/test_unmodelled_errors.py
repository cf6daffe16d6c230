"""With samples that equal the magnitude of the imperfect data, the added noise alone must cover the true image."""

from dataclasses import replace

import h5py
import numpy as np
from helpers import compute_centred_fft2, write_scan

from rcgan_jax.inference.unmodelled_errors import add_echo_error, add_imputation_error
from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics.grappa import fill_centre
from rcgan_jax.physics.simulation import simulate_kspace

K = simulate_kspace(np.random.default_rng(0), 1, 8, 64)
OFFSETS = np.arange(64) - 32


def compute_magnitudes(kspace):
    return np.linalg.norm(compute_centred_fft2(kspace, (2, 3), inverse=True), axis=1).astype("f")


def assert_calibrated(samples, mean, truth):
    """`samples` has the sample axis first."""
    np.testing.assert_allclose(samples.mean(axis=0), mean, rtol=1e-4)
    is_object = truth > 0.1 * truth.max()
    ratio = np.linalg.norm((truth - mean)[is_object]) / np.linalg.norm(samples.std(axis=0)[is_object])
    assert samples.min() >= 0 and 0.5 < ratio < 1.5


def test_the_error_of_lines_that_grappa_filled_is_added(tmp_path):
    lines, centre = OFFSETS % 2 == 0, abs(OFFSETS + 0.5) < 12
    scan = read_scan(write_scan(tmp_path / "a.h5", K * (lines | ~centre)))
    errors = fill_centre(scan.kspace[0], lines[None], K[0] * centre)
    mean = compute_magnitudes(scan.kspace)[0]
    arrays = {"samples": np.stack([mean] * 16), "samples_complex": np.zeros((16, 64, 64), "F")}
    results = add_imputation_error(arrays, replace(scan, imputation_errors=errors[None]), 0, np.random.default_rng(0))
    assert_calibrated(results["samples"], mean, compute_magnitudes(K)[0])
    assert results["samples_complex"].imag.std(axis=0).all()


def test_the_error_of_an_asymmetric_3d_echo_is_added(tmp_path):
    volume = K[0].transpose(1, 0, 2).reshape(64, 8, 1, 64).repeat(2, axis=2)  # the image's rows are the readout
    truth = compute_magnitudes(read_scan(write_scan(tmp_path / "a.h5", volume), "height,coils,depth,width").kspace)
    scan = read_scan(write_scan(tmp_path / "a.h5", volume[16:]), "height,coils,depth,width")
    assert scan.symmetric_echo_fraction == 32 / 48
    volume[:16] = 0
    scan = read_scan(write_scan(tmp_path / "a.h5", volume), "height,coils,depth,width")
    mean = compute_magnitudes(scan.kspace)
    with h5py.File(tmp_path / "samples.h5", "w") as file:
        file.update(reconstruction=mean, samples=mean[:, None].repeat(16, axis=1))
        samples = np.stack([arrays["samples"] for arrays in add_echo_error(file, scan, np.random.default_rng(0))], 1)
    assert_calibrated(samples[:, :, 1], mean[:, 1], truth[:, 1])
