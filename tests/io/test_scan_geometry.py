"""Field of view, slice order, patient coordinates and 3-D scans."""

import h5py
import nibabel
import numpy as np
import pytest
from helpers import (
    compute_centred_fft2,
    compute_relative_error,
    make_equispaced_mask,
    sample_complex_normal,
    write_scan,
)
from scan_writers import make_readouts, make_volume_readouts, write_cfl, write_encoded_records
from scipy.spatial.transform import Rotation

from rcgan_jax.inference import outputs
from rcgan_jax.io.scans import read_scan, read_scan_info
from rcgan_jax.ops.spatial import get_centre_slices

K = sample_complex_normal(0, 5, 2, 16, 12)
DIRECTIONS = Rotation.from_rotvec([0.3, -0.5, 1]).as_matrix()
POSE = dict(zip(("read_dir", "phase_dir", "slice_dir"), map(tuple, DIRECTIONS), strict=True))
CENTRE = np.array([10.0, -20, 30])


def write_stack(path, kspace, distances, encoded=((16, 12, 1), (32, 36, 3)), recon=((8, 12, 1), (16, 27, 3)), outer=""):
    records = []
    for index, distance in enumerate(distances):
        position = tuple(CENTRE + distance * DIRECTIONS[2])
        records += make_readouts(kspace[index, None], counters={"slice": index}, position=position, **POSE)
    return write_encoded_records(path, records, encoded, recon, outer=outer)


def locate_peak(scan, path):
    """The LPS+ coordinates of the brightest voxel, after writing the zero-filled images as NIfTI."""
    with outputs.open_sample_writer(path, len(scan), spacing=scan.spacing, affine=scan.affine) as output:
        for index in range(len(scan)):
            image = np.linalg.norm(scan.compute_coil_images(index, scan.row_count), axis=-1)
            output.write_slice(index, {"reconstruction": image[get_centre_slices(image.shape, scan.target_size)]})
    volume = nibabel.load(path)
    assert volume.header["sform_code"] == volume.header["qform_code"] == 1
    voxel = np.unravel_index(volume.get_fdata().argmax(), volume.shape)
    return nibabel.affines.apply_affine(volume.affine, voxel) * [-1, -1, 1]


@pytest.mark.parametrize(
    ("encoded_fov", "recon_lines", "recon_fov", "expected"),
    [
        (36, 8, 24, (8, 3)),  # phase oversampling
        (36, 16, 36, (12, 3)),  # reduced phase resolution
        (36, 12, 27, (9, 3)),  # both
        (36.3, 8, 24, (8, 3)),  # a rounded matrix
    ],
)
def test_the_output_spans_the_reconstructed_field_of_view(tmp_path, encoded_fov, recon_lines, recon_fov, expected):
    spaces = ((16, 12, 1), (32, encoded_fov, 3)), ((8, recon_lines, 1), (16, recon_fov, 3))
    path = write_stack(tmp_path / "a.mrd", K, [0], *spaces)
    with h5py.File(path) as file:
        copy = write_scan(tmp_path / "a.h5", K[:1], ismrmrd_header=file["dataset/xml"][0])
    for scan in map(read_scan, (path, copy)):
        assert scan.target_size == (8, expected[0]) and scan.spacing == pytest.approx((3, 2, expected[1]))


@pytest.mark.parametrize("distances", [(0, 8, 16, 4, 12), (16, 12, 8, 4, 0)])
def test_a_point_lies_at_its_patient_coordinates_whatever_the_slice_order(tmp_path, distances):
    images = 1e-3 * K
    images[1, :, 8 + 2, 6 - 3] = 1
    scan = read_scan(write_stack(tmp_path / "a.mrd", compute_centred_fft2(images, (2, 3)), distances))
    assert scan.spacing == pytest.approx((4, 2, 3))
    expected = CENTRE + np.array([2 * 2, -3 * 3, distances[1]]) @ DIRECTIONS
    np.testing.assert_allclose(locate_peak(scan, tmp_path / "a.nii"), expected, atol=1e-3)


def test_siemens_images_run_against_the_recorded_directions(tmp_path):
    vendor = "<acquisitionSystemInformation><systemVendor>SIEMENS</systemVendor></acquisitionSystemInformation>"
    plain, siemens = (read_scan(write_stack(tmp_path / "a.mrd", K, (0, 4), outer=outer)) for outer in ("", vendor))
    np.testing.assert_allclose(siemens.affine[:3, :3], plain.affine[:3, :3] * [-1, -1, 1])


def test_unevenly_spaced_slices_are_sorted_but_have_no_affine(tmp_path):
    scan = read_scan(write_stack(tmp_path / "a.mrd", K, (4, 0, 20)))
    np.testing.assert_array_equal(scan.kspace, K[[1, 0, 2]])
    assert scan.affine is None


def test_a_3d_scan_becomes_planes_across_its_readout_in_every_format(tmp_path):
    images = 1e-2 * sample_complex_normal(0, 16, 2, 10, 12)  # readout, coils, partitions, lines
    images[8 - 2, :, 5 + 1, 6 + 3] = 1
    mask = make_equispaced_mask(10, 3, 6)[:, None] | make_equispaced_mask(12, 2, 6)
    kspace = (compute_centred_fft2(images, (0, 2, 3)) * mask).astype(np.complex64)
    records = make_volume_readouts(kspace, position=tuple(CENTRE), **POSE)
    path = write_encoded_records(tmp_path / "a.mrd", records, ((16, 12, 10), (32, 36, 50)), ((8, 12, 8), (16, 36, 40)))
    scan, planes = read_scan(path), compute_centred_fft2(images, (2, 3)) * mask
    assert read_scan_info(path).slice_count == 8 and scan.target_size == (8, 12) and (scan.masks == mask).all()
    assert compute_relative_error(scan.kspace, planes[4:12]) < 1e-5
    expected = CENTRE + np.array([-2 * 2, 3 * 3, 5]) @ DIRECTIONS
    np.testing.assert_allclose(locate_peak(scan, tmp_path / "a.nii"), expected, atol=1e-3)
    bart_path = write_cfl(tmp_path / "a.cfl", kspace.transpose(0, 3, 2, 1))
    for scan in (read_scan(bart_path), read_scan(write_scan(tmp_path / "a.h5", kspace), "height,coils,depth,width")):
        assert compute_relative_error(scan.kspace, planes) < 1e-5 and (scan.masks == mask).all()
