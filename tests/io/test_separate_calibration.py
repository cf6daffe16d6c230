"""A separate calibration scan fills the centre of k-space, and never enters it as data."""

import ismrmrd
import numpy as np
import pytest
from helpers import compute_centred_fft2, compute_relative_error, sample_complex_normal
from scan_writers import make_readouts, make_volume_readouts, write_encoded_records, write_records

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics import MulticoilMRI
from rcgan_jax.physics.simulation import simulate_kspace

K = simulate_kspace(np.random.default_rng(0), 2, 8, 48)
INDICES = np.arange(48)
CENTRE, EVEN = np.abs(INDICES - 23.5) < 8, INDICES % 2 == 0
SEPARATE = "<parallelImaging><calibrationMode>separate</calibrationMode></parallelImaging>"
IMAGES = compute_centred_fft2(K, (2, 3), inverse=True)
OTHER_CONTRAST = compute_centred_fft2(50j * IMAGES / (np.linalg.norm(IMAGES, axis=1, keepdims=True) ** 0.5), (2, 3))


def make_calibration_readouts(kspace, **fields):
    """At half the readout resolution, with line counters that start at 0."""
    return make_readouts(kspace[:, :, 12:36] * CENTRE, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION, first_line=16, **fields)


@pytest.mark.parametrize(("first_row", "space"), [(0, 0), (0, 1), (10, 0)])
def test_a_scan_of_another_contrast_scale_and_resolution_fills_the_centre(tmp_path, first_row, space):
    records = make_readouts(K[:, :, first_row:] * EVEN, counters={"repetition": 1}, center_sample=24 - first_row)
    records += make_calibration_readouts(OTHER_CONTRAST, encoding_space_ref=space)
    scan, rows = read_scan(write_records(tmp_path / "a.mrd", records, 48, 48, SEPARATE)), first_row <= INDICES[:, None]
    assert (scan.masks == rows & (EVEN | CENTRE)).all() and (scan.imputed == rows & CENTRE & ~EVEN).all()
    np.testing.assert_array_equal(scan.kspace * EVEN, K * EVEN * rows)
    error = compute_relative_error(scan.kspace * ~EVEN, K * rows * (CENTRE & ~EVEN))
    assert error < 0.1 and 0.5 < scan.imputation_errors[scan.imputed].mean() / error < 2


def test_the_centre_of_each_plane_of_a_3d_scan_is_filled(tmp_path):
    mask, block = EVEN[:, None] == EVEN, np.outer(CENTRE, CENTRE)
    kspace, calibration = (compute_centred_fft2(planes, (0,)) for planes in (K * mask, OTHER_CONTRAST * block))
    records = make_volume_readouts(kspace) + make_volume_readouts(calibration, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    space = (2, 48, 48), (2, 48, 48)
    scan = read_scan(write_encoded_records(tmp_path / "a.mrd", records, space, space, SEPARATE))
    assert (scan.masks == mask | block).all()
    assert compute_relative_error(scan.kspace * ~mask, K * (block & ~mask)) < 0.1


def test_lines_that_the_calibration_scan_cannot_predict_stay_unmeasured(tmp_path, caplog):
    records = make_readouts(K * EVEN) + make_calibration_readouts(sample_complex_normal(0, *K.shape))
    scan = read_scan(write_records(tmp_path / "a.mrd", records, 48, 48, SEPARATE))
    assert (scan.masks == EVEN).all() and scan.imputed is None and "cannot predict" in caplog.text


@pytest.mark.parametrize(("calibration", "cause"), [(K[:, :2], "other coils"), (K[:1], "in 1 of 2 slices")])
def test_a_slice_without_a_usable_calibration_scan_keeps_its_own_mask(tmp_path, caplog, calibration, cause):
    records = make_readouts(K * EVEN) + make_calibration_readouts(calibration)
    scan = read_scan(write_records(tmp_path / "a.mrd", records, 48, 48, SEPARATE))
    assert (scan.masks[1] == EVEN).all() and cause in caplog.text


@pytest.mark.parametrize("name", ["calibration", "sensitivity_maps"])
def test_from_kspace_fills_the_centre_from_calibration_data_or_maps(name):
    magnitude = np.linalg.norm(IMAGES, axis=1, keepdims=True)
    maps = IMAGES / magnitude * (magnitude > 0.1 * magnitude.max())
    source = {"calibration": OTHER_CONTRAST[:, :, 12:36, 16:32], "sensitivity_maps": maps}[name]
    kspace, source = np.moveaxis(K, 1, -1), np.moveaxis(source, 1, -1)
    y, op = MulticoilMRI.from_kspace(kspace, EVEN, **{name: source})
    filled = (CENTRE & ~EVEN)[:, None]
    assert op.mask[..., CENTRE].all() and not op.mask[..., 1].any()
    assert compute_relative_error(compute_centred_fft2(np.asarray(y), (1, 2)) * filled, kspace * filled) < 0.15
    with pytest.raises(InputError, match=f"{name} has shape"):
        MulticoilMRI.from_kspace(kspace, EVEN, **{name: source[..., :3]})


def test_a_calibration_scan_with_permuted_coils_is_rejected():
    kspace = np.moveaxis(K, 1, -1)
    with pytest.raises(InputError, match="calibration cannot predict"):
        MulticoilMRI.from_kspace(kspace, EVEN, calibration=kspace[..., [3, 0, 6, 1, 7, 2, 5, 4]])
