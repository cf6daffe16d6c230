"""One simulated acquisition with random options gives the same scan from each format that can express it."""

import h5py
import ismrmrd
import numpy as np
import scipy.io
from helpers import compute_centred_fft2, compute_relative_error, make_equispaced_mask, write_scan
from hypothesis import given, settings
from hypothesis import strategies as st
from scan_writers import (
    WRITERS,
    assert_same_scan,
    format_encoding_limits,
    make_readouts,
    make_volume_readouts,
    write_cfl,
    write_encoded_records,
    write_in_format,
    write_mat73,
    write_siemens,
)

from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics.simulation import simulate_kspace

SIZE = 32
INDICES = np.arange(SIZE)
K = simulate_kspace(np.random.default_rng(0), 3, 6, SIZE).astype(np.complex64)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(
    columns=st.sampled_from([(0, 32), (8, 32), (0, 24), (4, 32)]),
    first_row=st.sampled_from([0, 6]),
    step=st.sampled_from([1, 2]),
    is_separate=st.booleans(),
    phase_oversampling=st.sampled_from([0, 0.6]),
    order=st.permutations(range(3)).filter(lambda order: order != [2, 1, 0]),
)
def test_every_format_gives_the_acquisition_back(
    tmp_path_factory, columns, first_row, step, is_separate, phase_oversampling, order
):
    directory, (start, stop) = tmp_path_factory.mktemp("acquisition"), columns
    lines = make_equispaced_mask(SIZE, step, 0 if is_separate else 8) & (start <= INDICES) & (stop > INDICES)
    mask = (first_row <= INDICES)[:, None] & lines
    records = []
    for counter, index in enumerate(order):
        fields = {"counters": {"slice": counter}, "first_line": start, "center_sample": SIZE // 2 - first_row}
        fields |= {"position": (0, 0, 4 * index), "read_dir": (0, 1, 0), "phase_dir": (1, 0, 0), "slice_dir": (0, 0, 1)}
        readouts = K[index, None, :, first_row:]
        records += make_readouts(readouts * lines, **fields)
        if is_separate:
            records += make_readouts(
                7 * readouts * (abs(INDICES - 15.5) < 8), ismrmrd.ACQ_IS_PARALLEL_CALIBRATION, **fields
            )
    phase_fov, centre, mode = (
        96 / (1 + phase_oversampling),
        SIZE // 2 - start,
        "separate" if is_separate else "embedded",
    )
    inner = format_encoding_limits(stop - start - 1, centre)
    inner += f"<parallelImaging><calibrationMode>{mode}</calibrationMode></parallelImaging>"
    spaces = ((SIZE, SIZE, 1), (64, 96, 4)), ((16, round(phase_fov / 2), 1), (32, phase_fov, 4))
    protocol = {
        "sKSpace.lBaseResolution": 16,
        "sKSpace.lPhaseEncodingLines": SIZE,
        "sKSpace.dPhaseOversamplingForDialog": phase_oversampling,
        "sSliceArray.asSlice[0].dReadoutFOV": 32,
        "sSliceArray.asSlice[0].dPhaseFOV": phase_fov,
        "sSliceArray.asSlice[0].dThickness": 4,
        "sPat.ucRefScanMode": 4 if is_separate else 2,
    }

    scan = read_scan(write_encoded_records(directory / "a.mrd", records, *spaces, inner))
    assert scan.target_size == (16, round(phase_fov / 3)) and scan.spacing == (4, 2, 3) and scan.acquired.all()
    np.testing.assert_array_equal(scan.kspace * mask, K * mask)
    assert_same_scan(read_scan(write_siemens(directory / "a.dat", records, centre, protocol)), scan)
    if is_separate and step > 1:
        assert (scan.masks & ~scan.imputed == mask).all()
        assert compute_relative_error(scan.kspace * scan.imputed[:, None], K * scan.imputed[:, None]) < 0.15
        return
    assert scan.masks is None if mask.all() else (scan.masks == mask).all()
    with h5py.File(scan.path) as file:
        copy = write_scan(directory / "a.h5", K * mask, mask=mask, ismrmrd_header=file["dataset/xml"][0])
    assert_same_scan(read_scan(copy), scan)
    for name in WRITERS:  # these hold no geometry
        other = read_scan(*write_in_format(directory, name, K * mask))
        for field in ("kspace", "masks", "acquired"):
            np.testing.assert_array_equal(getattr(other, field), getattr(scan, field), name)


@settings(derandomize=True, database=None, deadline=None, max_examples=8)
@given(
    first_sample=st.sampled_from([0, 4]),
    first_partition=st.sampled_from([0, 8]),
    line_count=st.sampled_from([32, 24]),
    step=st.sampled_from([1, 2]),
    is_elliptical=st.booleans(),
)
def test_every_format_gives_a_3d_acquisition_back(
    tmp_path_factory, first_sample, first_partition, line_count, step, is_elliptical
):
    directory, radius = tmp_path_factory.mktemp("volume"), np.hypot(INDICES[:, None] - 15.5, INDICES - 15.5)
    mask = ((INDICES[:, None] + INDICES) % step == 0) | (radius < 6)
    mask &= (first_partition <= INDICES)[:, None] & (line_count > INDICES) & ((radius <= 16) | (not is_elliptical))
    kspace = compute_centred_fft2(K[np.arange(16) // 6, :2] * mask * np.hanning(16)[:, None, None, None] ** 0.5, (0,))
    kspace = (kspace * (np.arange(16) >= first_sample)[:, None, None, None]).astype(np.complex64)
    records = make_volume_readouts(kspace[first_sample:], center_sample=8 - first_sample)
    spaces = ((16, SIZE, SIZE), (32, 64, 96)), ((8, SIZE, SIZE), (16, 64, 96))
    protocol = {f"sKSpace.l{name}": SIZE for name in ("PhaseEncodingLines", "Partitions", "ImagesPerSlab")}
    lengths = {"ReadoutFOV": 16, "PhaseFOV": 64, "Thickness": 96}
    protocol |= {f"sSliceArray.asSlice[0].d{name}": mm for name, mm in lengths.items()} | {"sKSpace.lBaseResolution": 8}
    scan = read_scan(write_encoded_records(directory / "a.mrd", records, *spaces))
    assert scan.symmetric_echo_fraction == 1 - first_sample / 8 and scan.spacing == (2, 3, 2)
    assert compute_relative_error(scan.kspace, compute_centred_fft2(kspace, (0,), inverse=True)[4:12]) < 1e-5
    assert scan.is_fully_sampled == (step == 1 and not first_partition and line_count == SIZE)
    if not scan.is_fully_sampled:
        assert ((scan.masks if scan.imputed is None else scan.masks & ~scan.imputed) == mask).all()

    array, axes = kspace.transpose(0, 3, 2, 1), "height,width,depth,coils"
    np.savez(directory / "a.npz", real=array.real, imag=array.imag)
    scipy.io.savemat(directory / "v5.mat", {"raw": array})
    write_mat73(directory / "v73.mat", raw=array)
    write_scan(directory / "a.h5", array)
    others = [read_scan(directory / name, axes) for name in ("a.npz", "v5.mat", "v73.mat", "a.h5")]
    others.append(read_scan(write_cfl(directory / "a.cfl", array)))
    others.append(read_scan(write_siemens(directory / "a.dat", records, 16, protocol, 16)))
    for other in others:  # only raw data declare the readout oversampling, and only they are cropped
        planes = slice(4, 12) if len(other) == 16 else slice(None)
        assert compute_relative_error(other.kspace[planes], scan.kspace) < 1e-5
        assert other.symmetric_echo_fraction == scan.symmetric_echo_fraction
        np.testing.assert_array_equal(other.acquired, scan.acquired)
        np.testing.assert_array_equal(other.masks if other.masks is None else other.masks[planes], scan.masks)
