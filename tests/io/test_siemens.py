import numpy as np
import pytest
from helpers import compute_relative_error, sample_complex_normal
from scan_writers import make_readouts, write_in_format, write_siemens

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import find_scans, read_scan

K = sample_complex_normal(0, 1, 2, 16, 12)


def test_a_product_sequence_has_its_protocols_geometry(shared_directory):
    path = shared_directory / "data/siemens/product_gre_2ch.dat"
    with pytest.raises(InputError, match="holds 2 repetitions"):
        read_scan(path)
    scan = read_scan(path, "repetition=0")
    assert scan.is_fully_sampled and scan.target_size == (128, 128) and scan.spacing == pytest.approx((5, 1.5, 1.5))
    image = np.linalg.norm(scan.compute_coil_images(0, scan.row_count), axis=-1)
    # The phantom is not full, and its air gap is at the top: anterior, which is +y in RAS+.
    is_water = image[40:56] > 0.3 * image.max()
    assert is_water[:, 12].all() and not is_water[:, -6:].any() and scan.affine[1, 0] == pytest.approx(1.5, abs=0.01)
    np.testing.assert_allclose(scan.affine @ [64, 64, 0, 1], [-2.667, -26.519, -95.714, 1], atol=1e-2)


def test_a_pulseq_scan_is_read_without_its_protocol(shared_directory):
    scan = read_scan(shared_directory / "data/siemens/pulseq_2ch.dat")
    expected = np.load(shared_directory / "data/real_scans/phantom_2ch_noisy.npy")
    assert scan.target_size == (128, 128) and scan.spacing is None and scan.affine is None
    assert compute_relative_error(*(k / np.abs(k).max() for k in (scan.kspace[0], expected))) < 1e-5


@pytest.mark.parametrize("zero_count", [0, 2**17])
def test_a_truncated_file_is_refused(tmp_path, zero_count):
    path = write_siemens(tmp_path / "a.dat", make_readouts(K), 0, {})
    np.testing.assert_array_equal(read_scan(path).kspace, K)
    path.write_bytes(path.read_bytes()[:-1000] + bytes(zero_count))
    with pytest.raises(InputError, match="a.dat: is truncated"):
        read_scan(path)


def test_other_dat_files_are_skipped(tmp_path):
    path = write_siemens(tmp_path / "a.dat", make_readouts(K), 0, {})
    (tmp_path / "table.dat").write_text("1 2 3")
    assert find_scans(tmp_path) == [path]
    converted, axes = write_in_format(tmp_path, "plain.npy", K)
    assert find_scans(tmp_path, axes) == [converted]


def test_radial_spokes_without_a_protocol_are_refused(tmp_path):
    spokes = K * np.exp(-np.abs(np.arange(16) - 8.0))[:, None] + 5 * (np.arange(16) == 8)[:, None]
    with pytest.raises(InputError, match="radial or spiral"):
        read_scan(write_siemens(tmp_path / "a.dat", make_readouts(spokes), 0, {}))
