import h5py
import ismrmrd
import numpy as np
import pytest
from helpers import compute_relative_error, make_equispaced_mask, sample_complex_normal, write_scan
from scan_writers import assert_same_scan, format_encoding_limits, make_readout, make_readouts, write_records

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import read_scan, read_scan_info

K, OTHER = sample_complex_normal(0, 2, 3, 16, 12), sample_complex_normal(1, 2, 3, 16, 12)


@pytest.fixture
def round_trip(tmp_path):
    def write_and_read(records, axes="", size=(16, 12), **header):
        return read_scan(write_records(tmp_path / "a.h5", records, *size, **header), axes)

    return write_and_read


def test_a_scan_with_a_header_equals_its_fastmri_copy(round_trip, tmp_path):
    kspace = K * (np.arange(12) >= 2) * (np.arange(12) < 11) * make_equispaced_mask(12, 2, 4)
    inner = format_encoding_limits(8, 4) + "<reconSpace><matrixSize><x>8</x><y>10</y></matrixSize>"
    inner += "<fieldOfView_mm><x>16</x><y>30</y><z>5</z></fieldOfView_mm></reconSpace>"
    outer = "<subjectInformation><patientID>Zoé</patientID></subjectInformation>"
    scan = round_trip(make_readouts(kspace, first_line=2), inner=inner, outer=outer)
    with h5py.File(scan.path) as file:
        assert_same_scan(scan, read_scan(write_scan(tmp_path / "b.h5", kspace, ismrmrd_header=file["dataset/xml"][0])))
    assert (scan.target_size, scan.spacing, scan.acquired.sum()) == ((8, 10), (5, 2, 3), 9)
    assert read_scan_info(scan.path).subject == "Zoé"


def test_non_imaging_records_are_skipped(round_trip):
    others = [
        make_readout(OTHER[0, :, :9, 0], 5, flag, counters={"set": 1}) for flag in (23, 24, 26, 27, 28, 29, 30, 31)
    ]
    np.testing.assert_array_equal(round_trip(make_readouts(K, ismrmrd.ACQ_LAST_IN_SLICE) + others).kspace, K)


@pytest.mark.parametrize(
    ("mode", "overlap", "is_used"),
    [
        ("embedded", False, True),
        ("embedded", True, True),
        ("separate", False, False),
        ("", False, True),
        ("", True, False),
    ],
)
def test_calibration_lines_count_only_if_the_imaging_sequence_measured_them(round_trip, mode, overlap, is_used):
    even, centre = np.arange(12) % 2 == 0, np.abs(np.arange(12) - 6) < 3
    records = make_readouts(K * (even & ~centre)) + make_readouts(K * (even & centre), 20, 21)
    records += make_readouts(OTHER * (centre if overlap else centre & ~even), 20)
    scan = round_trip(records, inner=f"<parallelImaging><calibrationMode>{mode}</calibrationMode></parallelImaging>")
    np.testing.assert_array_equal(scan.kspace, K * even + is_used * OTHER * (centre & ~even))


def test_reversed_readouts_are_flipped_and_discarded_samples_dropped(round_trip, caplog):
    padded, odd = np.pad(K, ((0, 0), (0, 0), (3, 1), (0, 0)), constant_values=9), np.arange(12) % 2
    records = make_readouts(padded * odd, discard_pre=3, discard_post=1)
    records += make_readouts(padded[:, :, ::-1] * (1 - odd), ismrmrd.ACQ_IS_REVERSE, discard_pre=1, discard_post=3)
    np.testing.assert_array_equal(round_trip(records).kspace, K)
    assert "No phase correction" in caplog.text


def test_an_asymmetric_echo_is_placed_by_its_centre(round_trip):
    scan = round_trip(make_readouts(K[:, :, 5:], center_sample=3))
    np.testing.assert_array_equal(scan.kspace, K * (np.arange(16) >= 5)[:, None])
    assert not scan.is_fully_sampled
    np.testing.assert_array_equal(scan.masks, np.broadcast_to((np.arange(16) >= 5)[:, None], (2, 16, 12)))


def test_the_grid_grows_where_the_header_makes_it_too_small(round_trip):
    np.testing.assert_array_equal(
        round_trip(make_readouts(K, center_sample=8), size=(8, 10), inner=format_encoding_limits(11, 6)).kspace, K
    )


def test_noise_scans_whiten_the_coils_and_keep_the_units(round_trip, caplog):
    mixing = np.array([[1, 0, 0], [0.8j, 0.5, 0], [2, -1, 3]])
    noise = mixing @ sample_complex_normal(2, 16, 3, 256)
    kspace = np.tile(noise, 2).transpose(1, 0, 2)[None, :, :, ::2]
    records = [make_readout(values, 0, ismrmrd.ACQ_IS_NOISE_MEASUREMENT) for values in noise]
    whitened = round_trip(make_readouts(kspace) + records, size=(16, 256)).kspace.reshape(3, -1)
    assert (
        compute_relative_error(
            whitened @ whitened.conj().T / whitened.shape[1], np.mean(np.abs(kspace) ** 2) * np.eye(3)
        )
        < 0.05
    )
    zero_noise = make_readout(np.zeros((3, 16)), 0, ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    np.testing.assert_array_equal(round_trip([*make_readouts(K), zero_noise]).kspace, K)
    assert "not prewhitened" in caplog.text


@pytest.mark.parametrize("counter", ["average", "contrast", "phase", "repetition", "set"])
def test_multiple_images_along_a_counter_require_an_index(round_trip, counter):
    records = make_readouts(K) + make_readouts(OTHER, counters={counter: 1})
    with pytest.raises(InputError, match=f"a.h5: holds 2 {counter}s; choose with --axes.*{counter}=0"):
        round_trip(records)
    with pytest.raises(InputError, match=f"has no {counter}=2"):
        round_trip(records, f"{counter}=2")
    np.testing.assert_array_equal(round_trip(records, f"{counter}=1").kspace, OTHER)


def test_the_mean_of_averages_counts_each_lines_own_repeats(round_trip):
    is_repeated = np.arange(12) > 7
    scan = round_trip(make_readouts(K) + make_readouts(OTHER * is_repeated, counters={"average": 1}), "average=mean")
    np.testing.assert_allclose(scan.kspace, np.where(is_repeated, (K + OTHER) / 2, K), rtol=1e-6)


def test_a_group_is_chosen_by_name(round_trip):
    round_trip(make_readouts(K), group="one")
    with pytest.raises(InputError, match="holds one, two; say which"):
        round_trip(make_readouts(OTHER), group="two")
    np.testing.assert_array_equal(round_trip(make_readouts(OTHER), "one:", group="two").kspace, K)


@pytest.mark.parametrize(
    ("extra", "inner", "cause"),
    [
        ([], "<trajectory>radial</trajectory>", "trajectory is radial"),
        ([], "<trajectory>epi</trajectory>", "trajectory is epi"),
        (
            [],
            "<parallelImaging><multiband><multiband_factor>2</multiband_factor></multiband></parallelImaging>",
            "multiband",
        ),
        ([], "<unclosed>", "header cannot be read"),
        (make_readouts(K, counters={"kspace_encode_step_2": 1}), "", "3-D scan of 2 slabs"),
        (make_readouts(K, counters={"segment": 1}), "", "some lines twice"),
        (make_readouts(K, encoding_space_ref=1), "", "second encoding space"),
        (make_readouts(K[:1, :2], counters={"slice": 2}), "", "number of coils"),
    ],
)
def test_other_kinds_of_scan_are_refused_by_name(round_trip, extra, inner, cause):
    with pytest.raises(InputError, match=f"a.h5: .*{cause}"):
        round_trip(make_readouts(K) + extra, inner=inner)


def test_a_readout_that_is_shorter_than_declared_is_refused(round_trip):
    path = round_trip(make_readouts(K)).path
    with h5py.File(path, "r+") as file:
        records = file["dataset/data"][:]
        records["data"][3] = records["data"][3][:-2]
        file["dataset/data"][:] = records
    with pytest.raises(InputError, match="do not hold the samples"):
        read_scan(path)
