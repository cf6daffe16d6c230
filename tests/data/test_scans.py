import os

import numpy as np
import pytest
from helpers import (
    HEADER_TEMPLATE,
    SMALL_MRI,
    compute_centred_fft2,
    compute_relative_error,
    make_equispaced_mask,
    sample_complex_normal,
    write_scan,
)

import rcgan_jax
from rcgan_jax.data.mask_distribution import MaskDistribution, read_kspace_mask
from rcgan_jax.data.splits import split_scans
from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics import masks
from rcgan_jax.problems.mri import MriProblem

PADDED = np.abs(np.arange(24) - 11.5) < 10
PADDED_HEADER = HEADER_TEMPLATE.format(rows=16, columns=16, last=19, centre=10)


def add_namespace_prefix(header):
    return (
        header.replace("<", "<ns0:").replace("<ns0:/", "</ns0:").replace("<ns0:?", "<?").replace("xmlns=", "xmlns:ns0=")
    )


@pytest.mark.parametrize("header", [PADDED_HEADER.encode(), PADDED_HEADER, add_namespace_prefix(PADDED_HEADER)])
def test_a_doubled_readout_is_cropped_first_and_padding_is_not_undersampling(tmp_path, header):
    kspace = sample_complex_normal(0, 2, 3, 32, 24) * PADDED
    scan = read_scan(write_scan(tmp_path / "a.h5", kspace, ismrmrd_header=header))
    assert scan.is_fully_sampled and scan.masks is None and scan.target_size == (16, 16)
    np.testing.assert_array_equal(scan.acquired, PADDED)
    expected = np.moveaxis(compute_centred_fft2(kspace[1], (1, 2), inverse=True)[:, 8:24], 0, -1)
    assert compute_relative_error(scan.compute_coil_images(1, scan.row_count), expected) < 1e-6


@pytest.mark.parametrize(
    "datasets", [{}, {"ismrmrd_header": HEADER_TEMPLATE.format(rows=32, columns=24, last=20, centre=10)}]
)
def test_padding_is_found_without_a_header_or_with_limits_one_too_high(tmp_path, datasets):
    scan = read_scan(write_scan(tmp_path / "a.h5", sample_complex_normal(0, 1, 2, 32, 24) * PADDED, **datasets))
    assert scan.is_fully_sampled and scan.row_count == 32
    np.testing.assert_array_equal(scan.acquired, PADDED)


@pytest.mark.parametrize(("stored", "applied"), [(True, True), (False, True), (True, False)])
def test_an_undersampled_scan_gives_its_own_mask(tmp_path, stored, applied):
    mask = make_equispaced_mask(24)
    kspace = sample_complex_normal(0, 2, 2, 32, 24) * PADDED * (mask if applied else 1)
    kspace[0] = 0
    datasets = {"mask": mask.astype(np.float32)} if stored else {}
    scan = read_scan(write_scan(tmp_path / "a.h5", kspace, ismrmrd_header=PADDED_HEADER, **datasets))
    np.testing.assert_array_equal(scan.masks, np.broadcast_to(mask & PADDED, (2, 1, 24)))
    np.testing.assert_array_equal(scan.acquired, PADDED)
    assert scan.is_fully_sampled != applied


def test_a_two_dimensional_pattern_keeps_the_full_readout(tmp_path):
    mask = np.random.default_rng(0).random((32, 24)) < 0.3
    scan = read_scan(
        write_scan(tmp_path / "a.h5", sample_complex_normal(0, 1, 2, 32, 24) * mask, ismrmrd_header=PADDED_HEADER)
    )
    np.testing.assert_array_equal(scan.masks[0], mask)
    assert scan.row_count == 32


def test_single_coil_and_double_precision_files_are_read(tmp_path):
    kspace = sample_complex_normal(0, 2, 9, 7)
    np.testing.assert_array_equal(
        read_scan(write_scan(tmp_path / "a.h5", kspace.astype(np.complex128))).kspace, kspace[:, None]
    )


def test_a_flat_directory_is_split_by_subject(tmp_path):
    for index in range(24):
        write_scan(
            tmp_path / f"{index}.h5", sample_complex_normal(index, 1, 1, 8, 8), {"patient_id": f"subject {index // 2}"}
        )
    (tmp_path / "._0.h5").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("unrelated")
    splits = split_scans(tmp_path, "")
    assert {name: len(scans) for name, scans in splits.items()} == {"train": 20, "validation": 2, "test": 2}
    assert sum(len({scan.subject for scan in scans}) for scans in splits.values()) == 12


def prepare_problem(root, **settings):
    problem = MriProblem(rcgan_jax.get_config("mri_tiny", SMALL_MRI | {"data.path": str(root)} | settings))
    problem.prepare_data()
    return problem


def test_the_cache_is_reused_until_data_or_settings_change(tmp_path, monkeypatch):
    for seed, directory in enumerate(("multicoil_train", "multicoil_val"), 2):
        write_scan(tmp_path / directory / "a.h5", sample_complex_normal(seed, 2, 6, 32, 32))
    reads = []
    monkeypatch.setattr(
        "rcgan_jax.data.scan_cache.read_scan", lambda path, axes: reads.append(path.parent.name) or read_scan(path)
    )
    before = prepare_problem(tmp_path).training_slices[0]["image"]
    prepare_problem(tmp_path)
    assert reads == ["multicoil_val", "multicoil_train"]
    changed = write_scan(tmp_path / "multicoil_train" / "a.h5", sample_complex_normal(1, 2, 6, 32, 32))
    os.utime(changed, ns=(0, 0))
    assert compute_relative_error(prepare_problem(tmp_path).training_slices[0]["image"], before) > 1
    assert prepare_problem(tmp_path, **{"data.size": 24}).training_slices[0]["image"].shape == (24, 24, 4)
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["a.h5", "a.h5"]


def test_padded_columns_stay_known_zeros_through_cropping_and_flips(tmp_path):
    for seed, directory in enumerate(("multicoil_train", "multicoil_val")):
        write_scan(
            tmp_path / directory / "a.h5", sample_complex_normal(seed, 1, 2, 32, 48) * (abs(np.arange(48) - 24) <= 12)
        )
    problem = prepare_problem(tmp_path, **{"data.diversify": False})
    for seed in range(8):
        example = problem.training_example(0, np.random.default_rng(seed))
        energy = np.abs(compute_centred_fft2(example.x, (0, 1))).sum(axis=(0, 2))
        assert energy[:8].max() < 1e-5 * energy[8:25].min()
        assert example.op.mask[0, :8].all()


@pytest.mark.parametrize(
    "content",
    [
        "0 3 4 7",
        "\ufeff0,3,4,7\r\n",
        "# kept\n0\n3\n4\n7\n",
        "1;0;0;1;1;0;0;1",
        "1.0\t0.0\t0\t1\t1\t0\t0\t1",
        "[0, 3, 4, 7]",
    ],
)
def test_mask_files_accept_common_text_formats(tmp_path, content):
    (tmp_path / "mask.txt").write_text(content, encoding="utf-8")
    np.testing.assert_array_equal(read_kspace_mask(tmp_path / "mask.txt", 8), [[1, 0, 0, 1, 1, 0, 0, 1]])


@pytest.mark.parametrize("content", ["", "1 4 8", "0 1 1 0 1", "columns", "1.5 2"])
def test_invalid_mask_files_are_rejected(tmp_path, content):
    (tmp_path / "mask.txt").write_text(content)
    with pytest.raises(InputError, match="mask.txt"):
        read_kspace_mask(tmp_path / "mask.txt", 8)


def test_a_mask_file_of_shape_h_by_1_is_rejected(tmp_path):
    np.save(tmp_path / "mask.npy", np.arange(8)[:, None] % 2 == 0)
    with pytest.raises(InputError, match=r"mask.npy: shape \(8, 1\) is ambiguous"):
        read_kspace_mask(tmp_path / "mask.npy", 8)


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize(("change", "cause"), [(np.fft.ifftshift, "fftshift it"), (np.invert, "1 must mean measured")])
def test_an_uncentred_or_inverted_mask_file_is_refused(tmp_path, rows, change, cause):
    settings = rcgan_jax.get_config("mri_tiny", {"mask.file": str(tmp_path / "mask.npy")}).mask
    mask = masks.sample_uniform_mask(np.random.default_rng(0), (rows, 32), np.ones(32, bool), 4, 6)
    no_centre = np.broadcast_to(np.arange(32) % 2 == 0, mask.shape)
    for valid_mask in (mask, no_centre):
        np.save(settings.file, valid_mask)
        np.testing.assert_array_equal(MaskDistribution(settings, 32).fixed_mask, valid_mask)
    np.save(settings.file, change(mask))
    with pytest.raises(InputError, match=cause):
        MaskDistribution(settings, 32)
