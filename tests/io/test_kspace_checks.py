"""Arrays that are not centred k-space are refused by name, and valid scans never are."""

import numpy as np
import pytest
from helpers import compute_centred_fft2, make_equispaced_mask, write_scan
from scan_writers import assert_same_scan, format_encoding_limits, make_readouts, write_in_format, write_records

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics import masks
from rcgan_jax.physics.simulation import simulate_kspace

K = simulate_kspace(np.random.default_rng(0), 1, 4, 64)
IMAGES = compute_centred_fft2(K, (2, 3), inverse=True)
BLURRED = compute_centred_fft2(K * np.outer(np.hanning(64), np.hanning(64)) ** 8, (2, 3), inverse=True)
EQUISPACED = make_equispaced_mask(64, 3, 12)


@pytest.mark.parametrize("name", ["fastmri.h5", "ismrmrd.mrd", "bart.cfl", "plain.npy"])
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.fft.ifftshift(K * EQUISPACED, (2, 3)), "apply fftshift"),
        (np.fft.ifftshift(K, 3), "apply fftshift"),
        (IMAGES, "coil images"),
        (np.fft.ifft2(K), "coil images"),
        (compute_centred_fft2(K * EQUISPACED, (2,), inverse=True), "coil images"),
        (BLURRED / np.linalg.norm(BLURRED, axis=1, keepdims=True), "sensitivity maps"),
        (np.moveaxis(K, 1, -1), "axis order is wrong"),
        (K.transpose(2, 1, 0, 3).repeat(2, axis=2)[..., 24:40], "axis order is wrong"),
        (np.roll(K * EQUISPACED, 6, 3), "centre should be at 32"),
        (np.roll(K, 12, 2), "centre should be at 32"),
    ],
)
def test_an_array_that_is_not_centred_kspace_is_refused_by_name(tmp_path, name, array, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(*write_in_format(tmp_path, name, array.astype(np.complex64)))


@pytest.mark.parametrize(("half_width", "centre"), [(24, 32), (24, 18), (32, 38)])
def test_a_declared_centre_that_the_data_refute_is_corrected(tmp_path, caplog, half_width, centre):
    kspace, last = K * EQUISPACED * (np.abs(np.arange(64) - 31.5) < half_width), 2 * half_width - 1
    records = make_readouts(kspace, first_line=32 - half_width)
    actual, expected = (
        read_scan(write_records(tmp_path / f"{line}.mrd", records, 64, 64, format_encoding_limits(last, line)))
        for line in (centre, half_width)
    )
    assert_same_scan(actual, expected)
    assert caplog.text.count("declares the k-space centre") == 1


def test_a_spike_or_a_small_echo_shift_is_accepted(tmp_path):
    kspace = np.roll(K, 3, 2) * EQUISPACED
    kspace[:, :, 1, 0] = 10 * np.abs(K).max()
    np.testing.assert_array_equal(read_scan(write_scan(tmp_path / "a.h5", kspace)).kspace, kspace)


def test_real_scans_are_accepted_under_any_pattern(shared_directory, tmp_path):
    for path in sorted((shared_directory / "data/real_scans").glob("*.npy")):
        kspace, rng = np.load(path)[None, :4], np.random.default_rng(0)
        height, width = kspace.shape[2:]
        for sample_mask in masks.PATTERNS.values():
            for shape, acs_size in (((1, width), 6), ((1, width), 0), ((height, width), 12)):
                mask = sample_mask(rng, shape, np.ones(width, bool), 4, acs_size)
                scan = read_scan(write_scan(tmp_path / "a.h5", kspace * mask, mask=mask))
                np.testing.assert_array_equal(scan.masks[0], mask)
