import gzip
import json
import os
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
from helpers import compute_relative_error, sample_complex_normal, write_scan
from hypothesis import given, settings
from hypothesis import strategies as st
from scan_writers import (
    PYTHON_AXES,
    WRITERS,
    assert_same_scan,
    make_readouts,
    write_cfl,
    write_in_format,
    write_mat73,
    write_records,
)

from rcgan_jax.data.scan_cache import CacheSpec
from rcgan_jax.data.splits import split_scans
from rcgan_jax.errors import InputError
from rcgan_jax.inference import outputs
from rcgan_jax.io.scans import find_scans, read_scan, read_scan_info, read_validated_scans
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.physics.simulation import simulate_kspace

K = simulate_kspace(np.random.default_rng(0), 2, 3, 16)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)
shapes = st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(5, 33), st.integers(7, 31))
scales = st.integers(-25, 25).map(lambda exponent: np.float32(10.0**exponent))


def write_volume(path, volume):
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([1.0, 2, 3, 1])), path)
    return path


@seeded
@given(shapes, scales, st.sampled_from(["full", "columns", "points"]), st.integers(0, 99))
def test_every_format_gives_the_same_scan_and_finds_its_mask(tmp_path_factory, shape, scale, pattern, seed):
    mask = np.random.default_rng(seed).random((shape[2] if pattern == "points" else 1, shape[3])) < 0.5
    mask[0, :3] = True, False, True  # a gap, which padding cannot explain
    mask[1:, 0], mask[1:, 1] = False, True
    kspace = sample_complex_normal(seed, *shape) * scale * (mask | (pattern == "full"))
    directory = tmp_path_factory.mktemp("é k")
    first, *others = (read_scan(*write_in_format(directory, name, kspace)) for name in WRITERS)
    np.testing.assert_array_equal(first.kspace, kspace)
    assert first.is_fully_sampled == (pattern == "full") == (first.masks is None)
    assert first.is_fully_sampled or (first.masks == mask).all()
    for scan in others:
        assert_same_scan(scan, first)


@seeded
@given(shapes, st.permutations(range(5)), st.integers(0, 1))
def test_axes_may_come_in_any_order(tmp_path_factory, shape, order, index):
    array, path = sample_complex_normal(0, *shape, 2), tmp_path_factory.mktemp("axes") / "a.npy"
    np.save(path, array.transpose(order))
    names = ",".join([*PYTHON_AXES.split(","), "{}"][axis] for axis in order)
    np.testing.assert_array_equal(read_scan(path, names.format(f"contrast={index}")).kspace, array[..., index])
    np.testing.assert_allclose(read_scan(path, names.format("average=mean")).kspace, array.mean(-1), rtol=1e-5)


@seeded
@given(shapes, scales, st.integers(-8, 8))
def test_the_truth_depends_neither_on_scale_nor_on_where_the_peak_lies(tmp_path_factory, shape, scale, offset):
    kspace, directory = sample_complex_normal(0, *shape), tmp_path_factory.mktemp("scale")
    kspace[:, :, shape[2] // 2, shape[3] // 2] *= 30
    (plain, peak), (shifted_images, shifted_peak) = (
        read_scan(write_scan(directory / "a.h5", k)).compute_ground_truth(shape[2])
        for k in (kspace, np.roll(kspace, offset, 2) * scale)
    )
    assert compute_relative_error(np.abs(shifted_images), np.abs(plain)) < 1e-5
    assert shifted_peak / float(scale) == pytest.approx(peak, rel=1e-5)


def test_a_few_slices_are_scaled_as_in_their_volume_without_transforming_it_all(tmp_path, monkeypatch):
    kspace = sample_complex_normal(0, 60, 2, 8, 8)
    kspace[41] *= 3
    scan = read_scan(write_scan(tmp_path / "a.h5", kspace))
    full_volume, transformed, transform = scan.compute_ground_truth(8)[0], [], Scan.compute_coil_images
    monkeypatch.setattr(Scan, "compute_coil_images", lambda *arguments: transformed.append(1) or transform(*arguments))
    np.testing.assert_array_equal(scan.compute_ground_truth(8, [7, 2])[0], full_volume[[7, 2]])
    assert len(transformed) == 10


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ("", r"does not say what the axes of its \(2, 3, 16, 16\) array are; name them in order with --axes"),
        ("coils,height,width", "does not fit the axes"),
        ("slices,coils,repetition=0,height,width", "does not fit the axes"),
        ("set=2,coils,height,width", "has no set=2"),
        ("maps:" + PYTHON_AXES, "no k-space named maps, only raw"),
        ("slices,coils,x,y", "write them like"),
        ("coils,coils,height,width", "at most once"),
        ("slices,coils", "needs height and width"),
    ],
)
def test_ambiguous_or_invalid_axes_are_rejected(tmp_path, axes, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(write_in_format(tmp_path, "zipped.npz", K)[0], axes)


@pytest.mark.parametrize(
    ("name", "save"),
    [("a.npz", np.savez), ("a.mat", lambda path, **arrays: scipy.io.savemat(path, arrays)), ("a.mat", write_mat73)],
)
def test_one_of_several_arrays_is_chosen_by_name(tmp_path, name, save):
    save(tmp_path / name, maps=2 * K, Raw=K)
    with pytest.raises(InputError, match="say which is the scan"):
        read_scan(tmp_path / name, PYTHON_AXES)
    np.testing.assert_array_equal(read_scan(tmp_path / name, "Raw: Slices, coils, height, width").kspace, K)
    save(tmp_path / name, maps=2 * K, kspace=K)
    np.testing.assert_array_equal(read_scan(tmp_path / name, PYTHON_AXES).kspace, K)


def test_bart_planes_and_counters_follow_its_convention(tmp_path):
    plane = np.moveaxis(K[0], 0, -1)
    write_cfl(tmp_path / "a.cfl", np.stack([2 * plane, plane], axis=-1)[None, :, :, :, None])
    for name in ("a", "a.hdr", "a.cfl"):
        np.testing.assert_array_equal(read_scan(*find_scans(tmp_path / name, "contrast=1"), "contrast=1").kspace, K[:1])
    with pytest.raises(InputError, match="holds 2 contrasts"):
        read_scan(tmp_path / "a.cfl")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (K[0].T, "is 3-D"),
        (K.T[:, :, None], "dimension 4 has size 2"),
        (np.repeat(K[0, :, :, 8].T[None, :, None], 9, axis=2) ** 3, "radial or spiral"),
    ],
)
def test_other_bart_arrays_are_refused_by_name(tmp_path, array, cause):
    with pytest.raises(InputError, match=f"a.cfl: .*{cause}"):
        read_scan(write_cfl(tmp_path / "a.cfl", array))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.hdr", None, "a.hdr is missing"),
        ("a.cfl", None, "a.cfl is missing"),
        ("a.hdr", "# Dimensions\n16 8\n", "accounts for only"),
        ("a.hdr", "# Dimensions\n16 -16\n", "a line of sizes"),
    ],
)
def test_a_broken_bart_pair_is_named(tmp_path, name, content, cause):
    write_cfl(tmp_path / "a.cfl", K[0, 0])
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        find_scans(tmp_path)


def test_the_cache_follows_the_axes_and_barts_header(tmp_path):
    slices = {write_cfl(tmp_path / "a.cfl", K[0, 0]): [0]}
    names = {CacheSpec(slices, 8, 1, np.ones(8), axes).compute_fingerprint() for axes in ("", "width,height")}
    os.utime(tmp_path / "a.hdr", ns=(0, 0))
    assert len(names | {CacheSpec(slices, 8, 1, np.ones(8)).compute_fingerprint()}) == 3


def test_a_magnitude_volume_gets_simulated_coils_that_depend_on_its_content_alone(tmp_path, caplog):
    volume = np.random.default_rng(0).integers(300, 900, (13, 10, 3), np.int16)
    (path,) = find_scans(write_volume(tmp_path / "sub-07_T1w.nii.gz", volume))
    scan = read_scan(path)
    assert "simulated" in caplog.text and read_scan_info(path).subject == "sub-07"
    assert scan.kspace.shape == (3, 8, 10, 13) and scan.is_fully_sampled and scan.spacing == (3, 2, 1)
    images, peak = scan.compute_ground_truth(10)
    assert 1e-3 < compute_relative_error(peak * np.linalg.norm(images, axis=-1), volume.T) < 0.02
    series = write_volume(tmp_path / "b.nii", np.stack([volume + 1, volume], axis=-1))
    assert_same_scan(read_scan(series, "repetition=1"), scan)
    assert compute_relative_error(read_scan(series, "repetition=0").kspace, scan.kspace) > 0.5
    assert read_scan(path, "slices,height,width").kspace.shape == (13, 8, 10, 3)


@pytest.mark.parametrize(
    ("volume", "cause"),
    [
        (np.ones((4, 4, 2, 3)), "holds 3 volumes"),
        (np.full((4, 4, 2), np.nan), "NaN"),
        (np.linspace(-1, 1, 32).reshape(4, 4, 2), "not magnitudes"),
        (K.T, "not a volume of real numbers"),
    ],
)
def test_other_volumes_are_refused_by_name(tmp_path, volume, cause):
    with pytest.raises(InputError, match=f"a.nii: .*{cause}"):
        read_scan(write_volume(tmp_path / "a.nii", volume))


def write_scan_or_volume(directory, name, stem, scale=1):
    if name in WRITERS:
        return write_in_format(directory, name, scale * K, stem)
    return write_volume(directory / f"{stem}{name}", scale * np.abs(K[0].T)), ""


@pytest.mark.parametrize("name", [*WRITERS, ".nii", ".nii.gz"])
def test_a_truncated_scan_is_named_before_any_is_read(tmp_path, name):
    write_scan_or_volume(tmp_path, name, "a")
    path, axes = write_scan_or_volume(tmp_path, name, "b")
    content = path.read_bytes()
    for length in (len(content) - 40, len(content) // 2, 131, 0):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{path.name}: (is truncated|not a readable)"):
            split_scans(tmp_path, "", axes)


def write_unrelated_files(directory):
    np.save(directory / "mask.npy", np.ones((16, 16), bool))
    np.save(directory / "pickled.npy", np.array([{}]))
    np.savez(directory / "shims.npz", weights=np.ones(8, complex))
    scipy.io.savemat(directory / "settings.mat", {"te": 3.0, "table": np.eye(4), "more": {"name": "x"}})
    write_cfl(directory / "pattern.cfl", np.ones((1, 16, 16)))
    for name in ("._a.npy", "mask.txt", "analyze.hdr"):
        (directory / name).write_bytes(b"\0\x05\xff")
    (directory / "folder.h5").mkdir()
    for suffix in (".h5", ".npy", ".nii.gz"):
        with outputs.open_sample_writer(directory / f"out{suffix}", 2) as output:
            output.write_slice(0, {"samples": np.abs(K[0]), "samples_complex": K[0]})


@pytest.mark.parametrize("name", ["fastmri.h5", "ismrmrd.mrd", "bart.cfl", "plain.npy", "v7.mat", ".nii.gz"])
def test_unrelated_files_and_generated_outputs_do_not_change_the_splits(tmp_path, name):
    axes = [write_scan_or_volume(tmp_path, name, f"scan {index}é", index + 1)[1] for index in range(5)][0]
    before = split_scans(tmp_path, "", axes)
    write_unrelated_files(tmp_path)
    assert split_scans(tmp_path, "", axes) == before and len(before["train"]) == 3


def test_beside_hdf5_scans_other_formats_are_named_but_not_read(tmp_path, caplog):
    scan, _ = write_in_format(tmp_path, "fastmri.h5", K)
    names = [write_scan_or_volume(tmp_path, name, "copy")[0].name for name in ("bart.cfl", "plain.npy", ".nii")]
    assert find_scans(tmp_path) == [scan] and all(name in caplog.text for name in names)


@pytest.mark.parametrize(("byte_limit", "reads"), [(K.nbytes * 2, "bca"), (K.nbytes, "bcac")])
def test_checked_scans_are_read_again_only_past_a_memory_budget(tmp_path, monkeypatch, byte_limit, reads):
    paths, read_names = [write_scan(tmp_path / name, K) for name in "abc"], []
    monkeypatch.setattr("rcgan_jax.io.scans.MAX_CACHED_BYTES", byte_limit)
    monkeypatch.setattr(
        "rcgan_jax.io.scans.read_scan", lambda path, axes: read_names.append(path.name) or read_scan(path)
    )
    assert [scan.path for scan in read_validated_scans(paths)] == paths and "".join(read_names) == reads


MEMORY_LIMITED_SCRIPT = """
import json, resource, sys
from pathlib import Path
import ismrmrd, nibabel, scipy.io
from rcgan_jax.io.scans import read_scan
from rcgan_jax.errors import InputError
cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**27
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in Path(sys.argv[1]).iterdir():
    try:
        read_scan(path, "" if "nii" in path.name else "slices,coils,height,width")
    except InputError as error:
        print(json.dumps([path.name, str(error)]))
"""


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
def test_oversized_headers_are_rejected_under_a_memory_limit(tmp_path):
    huge = (100, 32, 1000, 1000)
    with h5py.File(tmp_path / "fastmri.h5", "w") as file:
        file.create_dataset("kspace", huge, np.complex64, compression="gzip")
    with h5py.File(write_scan(tmp_path / "mask.h5", K), "r+") as file:
        file.create_dataset("mask", huge, np.float32, compression="gzip")
    with h5py.File(tmp_path / "allowed.h5", "w") as file:
        file.create_dataset("kspace", (1, *huge[1:]), np.complex64)[0, 0, 0, 0] = 1
    write_records(tmp_path / "grid.mrd", make_readouts(K), 60_000, 60_000)
    with h5py.File(write_records(tmp_path / "records.mrd", make_readouts(K), 16, 16), "r+") as file:
        file["dataset/data"].resize((10**9,))
    write_cfl(tmp_path / "bart.cfl", K).with_suffix(".hdr").write_text("# Dimensions\n100 32 1000 1000\n")
    with (tmp_path / "plain.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": huge})
    with zipfile.ZipFile(tmp_path / "zipped.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "plain.npy", "kspace.npy")
    scipy.io.savemat(tmp_path / "v7.mat", {"kspace": K})
    content = (tmp_path / "v7.mat").read_bytes()
    packed = zlib.compress(content[128:].replace(np.int32(K.shape).tobytes(), np.int32(huge).tobytes()))
    (tmp_path / "v7.mat").write_bytes(content[:128] + np.int32([15, len(packed)]).tobytes() + packed)
    write_mat73(tmp_path / "v73.mat")
    with h5py.File(tmp_path / "v73.mat", "r+") as file:
        file.create_dataset("kspace", huge[::-1], [("real", "f8"), ("imag", "f8")], compression="gzip")
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "volume.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(2**16)))

    stdout = subprocess.check_output([sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path], timeout=120)
    messages = dict(map(json.loads, stdout.splitlines()))
    causes = {"mask.h5": "larger than its k-space", "allowed.h5": "fit in the memory"}
    for path in set(tmp_path.iterdir()) - {tmp_path / "bart.hdr"}:
        assert causes.get(path.name, "past the limits") in messages[path.name]


def test_a_real_two_dimensional_pattern_is_found_from_the_zeros(shared_directory):
    scan = read_scan(shared_directory / "data/kspace/brain_8ch_undersampled.npz", "coils,height,width")
    assert scan.masks.shape == (1, 230, 180) and scan.masks.mean() == pytest.approx(0.124, abs=1e-3)


def test_a_simulated_variable_density_mask_is_found_from_the_zeros(tmp_path):
    radius = np.hypot(*np.meshgrid(np.linspace(-1, 1, 46), np.linspace(-1, 1, 36), indexing="ij"))
    mask = (radius < 0.15) | (np.random.default_rng(0).random(radius.shape) < 0.3 * (1 - radius))
    np.savez(tmp_path / "scan.npz", kspace=sample_complex_normal(0, 8, 46, 36) * mask)
    scan = read_scan(tmp_path / "scan.npz", "coils,height,width")
    assert not scan.is_fully_sampled
    np.testing.assert_array_equal(scan.masks, mask[None], strict=True)
