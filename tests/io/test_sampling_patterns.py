"""What counts as measured, as unmeasured and as zero padding."""

import h5py
import numpy as np
import pytest
from helpers import HEADER_TEMPLATE, make_equispaced_mask, sample_complex_normal, write_scan
from scan_writers import WRITERS, format_encoding_limits, make_readouts, write_in_format, write_records

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics import MulticoilMRI

K = sample_complex_normal(0, 2, 2, 32, 32)
INDICES, EQUISPACED = np.arange(32), make_equispaced_mask(32)
PARTIAL, PADDED = INDICES >= 8, np.abs(INDICES - 15.5) < 12


def assert_masks_equal(scan, mask):
    mask = np.atleast_2d(mask)
    np.testing.assert_array_equal(scan.masks, np.broadcast_to(mask, (len(scan), len(mask), 32)), strict=True)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("mask", [PARTIAL, INDICES < 28, PARTIAL[:, None] & EQUISPACED, PARTIAL[:, None]])
def test_partial_fourier_and_an_asymmetric_echo_are_unmeasured_in_every_format(tmp_path, name, mask):
    scan = read_scan(*write_in_format(tmp_path, name, K * mask))
    assert scan.acquired.all() and not scan.is_fully_sampled
    assert_masks_equal(scan, mask)


def test_only_the_symmetric_part_of_a_headers_margins_is_padding(tmp_path):
    mask = PADDED & (INDICES >= 10) & EQUISPACED
    header = HEADER_TEMPLATE.format(rows=32, columns=32, last=17, centre=6)
    fastmri_path = write_scan(tmp_path / "a.h5", K * mask, ismrmrd_header=header)
    records = make_readouts(K * mask, first_line=10)
    for path in (fastmri_path, write_records(tmp_path / "a.mrd", records, 32, 32, format_encoding_limits(17, 6))):
        scan = read_scan(path)
        np.testing.assert_array_equal(scan.acquired, PADDED)
        assert_masks_equal(scan, mask)


def test_a_matrix_that_holds_only_the_measured_part_grows_around_the_declared_centre(tmp_path):
    records = make_readouts(K[:, :, 8:] * PARTIAL, first_line=8, center_sample=8)
    scan = read_scan(write_records(tmp_path / "a.mrd", records, 24, 24, format_encoding_limits(23, 8)))
    np.testing.assert_array_equal(scan.kspace, K * np.outer(PARTIAL, PARTIAL))
    assert_masks_equal(scan, np.outer(PARTIAL, PARTIAL))


@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize(
    "mask",
    [PARTIAL, PADDED, EQUISPACED[:, None], PADDED[:, None], PADDED[:, None] & EQUISPACED, np.outer(PADDED, PADDED)],
)
def test_a_stored_mask_is_obeyed_and_what_it_omits_is_not_padding(tmp_path, mask, is_applied):
    scan = read_scan(write_scan(tmp_path / "a.h5", K * mask if is_applied else K, mask=mask))
    assert scan.acquired.all()
    assert_masks_equal(scan, mask)


@pytest.mark.parametrize("shape", [(32,), (1, 32), (1, 32, 1), (1, 1, 32, 1), (32, 1)])
def test_a_column_mask_is_recognised_in_any_shape_that_the_data_confirm(tmp_path, shape):
    assert_masks_equal(
        read_scan(write_scan(tmp_path / "a.h5", K * EQUISPACED, mask=EQUISPACED.reshape(shape))), EQUISPACED
    )


def test_values_outside_a_stored_mask_affect_no_check(tmp_path):
    mask = (INDICES > 1) & (INDICES < 31)
    scan = read_scan(write_scan(tmp_path / "a.h5", K * np.where(mask, 1, np.float32(1e9)), mask=mask))
    assert_masks_equal(scan, mask)
    np.testing.assert_array_equal(scan.kspace[..., mask], K[..., mask])


def test_each_slice_may_have_its_own_stored_mask(tmp_path):
    masks = np.stack([EQUISPACED, PARTIAL])
    np.testing.assert_array_equal(read_scan(write_scan(tmp_path / "a.h5", K, mask=masks)).masks[:, 0], masks)


def test_empty_outer_columns_that_a_stored_mask_marks_are_padding(tmp_path):
    scan = read_scan(write_scan(tmp_path / "a.h5", K * PADDED * EQUISPACED, mask=EQUISPACED))
    assert scan.acquired[PADDED].all() and not scan.acquired[[*range(4), 30, 31]].any()
    assert_masks_equal(scan, PADDED & EQUISPACED)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(np.fft.ifftshift, "fftshift"), (np.invert, "1 must mean measured"), (lambda mask: 2 * mask - 1, "negative")],
)
def test_an_uncentred_inverted_or_signed_stored_mask_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(write_scan(tmp_path / "a.h5", K, mask=change(make_equispaced_mask(32, 4))))


@pytest.mark.parametrize("coverage", [np.hypot(*np.ogrid[-16:16, -16:16]) <= 16, PADDED[:, None]])
def test_elliptical_corners_and_padded_rows_are_not_undersampling(tmp_path, coverage):
    assert read_scan(write_scan(tmp_path / "a.h5", K * coverage)).is_fully_sampled


def test_the_corners_of_an_undersampled_ellipse_are_padding_unless_a_stored_mask_omits_them(tmp_path):
    radius, points = np.hypot(*np.ogrid[-32:32, -32:32]), np.random.default_rng(0).random((64, 64)) < 0.3
    kspace, mask = sample_complex_normal(0, 1, 2, 64, 64), points & (radius <= 32)
    scan = read_scan(write_scan(tmp_path / "a.h5", kspace * mask))
    assert scan.imputed[0, radius > 34].all() and not scan.imputed[0, radius < 30].any()
    assert (scan.masks & ~scan.imputed == mask).all()
    assert read_scan(write_scan(tmp_path / "a.h5", kspace * mask, mask=mask)).imputed is None
    for other in (points, points & (radius < 24)):
        assert read_scan(write_scan(tmp_path / "a.h5", kspace * other)).imputed is None


@pytest.mark.parametrize("mask", [EQUISPACED, np.random.default_rng(0).random((32, 32)) < 0.4])
def test_rounding_error_is_unmeasured(tmp_path, mask):
    scan = read_scan(write_scan(tmp_path / "a.h5", K * np.where(mask, 1, np.float32(1e-7))))
    assert_masks_equal(scan, mask)
    np.testing.assert_array_equal(scan.kspace, K * mask)


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_unmeasured_points_of_a_volume_are_found_before_its_readout_is_transformed(tmp_path, is_stored):
    points, axes = np.random.default_rng(0).random((32, 32)) < 0.4, "coils,depth,width,height"
    volume, mask = sample_complex_normal(0, 2, 32, 32, 16), points[..., None] & (np.arange(16) >= 4)
    datasets = {"mask": mask} if is_stored else {}
    path = write_scan(tmp_path / "a.h5", volume * np.where(mask | is_stored, 1, np.float32(1e-7)), **datasets)
    scan = read_scan(path, axes)
    assert_masks_equal(scan, points)
    assert scan.symmetric_echo_fraction == 0.5
    with pytest.raises(InputError, match="its readout has gaps"):
        read_scan(path, "coils,depth,height,width")


def test_a_noiseless_spectrum_that_decays_below_rounding_level_is_fully_sampled(tmp_path):
    decay = np.exp(-(np.hypot(*np.ogrid[-16:16, -16:16]) ** 2) / 10).astype(np.float32)
    assert read_scan(write_scan(tmp_path / "a.h5", K * decay)).is_fully_sampled


def test_from_kspace_leaves_an_asymmetric_echo_unmeasured():
    mask = PARTIAL[:, None] & EQUISPACED
    np.testing.assert_array_equal(MulticoilMRI.from_kspace(np.moveaxis(K * mask, 1, -1))[1].mask[0], mask)


@pytest.mark.parametrize(("chunks", "written_count"), [(None, 0), ((1, 2, 32, 32), 0), ((1, 1, 32, 8), 1)])
def test_a_dataset_with_slices_that_were_never_written_is_refused(tmp_path, chunks, written_count):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("kspace", K.shape, K.dtype, chunks=chunks)[:written_count] = K[:written_count]
    with pytest.raises(InputError, match="never written"):
        read_scan(tmp_path / "a.h5")


def test_a_writer_may_skip_unmeasured_columns(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("kspace", K.shape, K.dtype, chunks=(1, 2, 32, 1))[..., 8:] = K[..., 8:]
    assert_masks_equal(read_scan(tmp_path / "a.h5"), PARTIAL)


def test_readouts_that_were_never_written_are_refused(tmp_path):
    with h5py.File(write_records(tmp_path / "a.mrd", make_readouts(K), 32, 32), "r+") as file:
        file["dataset/data"].resize((70,))
    with pytest.raises(InputError, match="6 of its 70 readouts were never written"):
        read_scan(tmp_path / "a.mrd")
