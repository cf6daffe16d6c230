import h5py
import nibabel
import numpy as np
import pytest
from helpers import HEADER_TEMPLATE, assert_rejected, run_cli, write_scan
from PIL import Image

from rcgan_jax.errors import InputError
from rcgan_jax.inference import outputs
from rcgan_jax.physics.simulation import simulate_kspace

FIELD = "</matrixSize><fieldOfView_mm><x>64</x><y>48</y><z>5</z></fieldOfView_mm>"


def write_samples(path, samples, **others):
    outputs.resolve_output_paths([path.with_name("input")], outputs.SampleRequest(path.with_name("input"), path))
    with outputs.open_sample_writer(path, len(samples)) as output:
        for index, values in enumerate(samples):
            output.write_slice(index, {"samples": values} | {name: a[index] for name, a in others.items()})


def test_every_format_holds_the_same_samples(mri_run, tmp_path):
    header = HEADER_TEMPLATE.format(rows=32, columns=32, last=31, centre=16).replace("</matrixSize>", FIELD)
    scan = write_scan(tmp_path / "scan.h5", simulate_kspace(np.random.default_rng(7), 2, 8, 32), ismrmrd_header=header)
    for name in ("a.h5", "a.npy", "a.nii.gz"):
        assert run_cli("sample", mri_run, scan, "--out", tmp_path / name) == 0
    with h5py.File(tmp_path / "a.h5") as file:
        for name, suffix in (("samples", ""), ("reconstruction", "_reconstruction"), ("std", "_std")):
            np.testing.assert_array_equal(np.load(tmp_path / f"a{suffix}.npy"), file[name])
            volume = nibabel.load(tmp_path / f"a{suffix}.nii.gz")
            np.testing.assert_array_equal(volume.dataobj, np.moveaxis(file[name], (-1, -2, 0), (0, 1, 2)))
            assert volume.header.get_zooms()[:3] == (1.5, 2, 5)
    assert run_cli("sample", mri_run, scan, "--out", tmp_path, "--format", "png") == 0
    assert np.asarray(Image.open(tmp_path / "scan.png")).std() > 30


def test_nifti_keeps_colour_and_phase(tmp_path):
    samples = np.random.default_rng(0).random((2, 4, 5, 6, 3), np.float32)
    write_samples(tmp_path / "a.NII", samples, samples_complex=1j * samples[..., 0])
    np.testing.assert_array_equal(nibabel.load(tmp_path / "a.NII").dataobj, samples.transpose(3, 2, 0, 1, 4))
    assert nibabel.load(tmp_path / "a_std.NII").shape == (6, 5, 2, 1, 3)
    np.testing.assert_array_equal(
        nibabel.load(tmp_path / "a_samples_complex.NII").dataobj, 1j * samples[..., 0].transpose(3, 2, 0, 1)
    )


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".nii", ".nii.gz", ".png"])
def test_a_generated_output_is_replaced_and_a_user_file_is_not(tmp_path, suffix):
    samples = np.random.default_rng(0).random((1, 2, 5, 6), np.float32)
    path = tmp_path / f"generated{suffix}"
    write_samples(path, samples)
    first = path.read_bytes()
    write_samples(path, samples[..., ::-1])
    assert path.read_bytes() != first and not list(tmp_path.glob(".*"))
    user_path = tmp_path / f"user{suffix}"
    writers = {
        ".h5": lambda: write_scan(user_path, samples),
        ".npy": lambda: np.save(user_path, samples),
        ".png": lambda: Image.new("L", (2, 2)).save(user_path),
    }
    writers.get(suffix, lambda: nibabel.save(nibabel.Nifti1Image(samples, np.eye(4)), user_path))()
    with pytest.raises(InputError, match="will not be overwritten"):
        write_samples(user_path, samples)


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".nii.gz", ".png"])
def test_a_result_is_not_replaced_by_that_of_another_input_with_the_same_stem(tmp_path, suffix):
    first, second = tmp_path / "a.h5", tmp_path / "a.npy"
    first.write_text("first")
    second.write_text("second")
    request = outputs.SampleRequest(first, tmp_path / "out", suffix=suffix, is_directory_output=True)
    (path,) = outputs.resolve_output_paths([first], request).values()
    with outputs.open_sample_writer(path, 1, **request.describe_input(first, [first])) as output:
        output.write_slice(0, {"reconstruction": np.ones((4, 4), "f")})
    assert outputs.resolve_output_paths([first], request) == {first: path}
    with pytest.raises(InputError, match="result of another input than .*a.npy"):
        outputs.resolve_output_paths([second], request)


def test_npy_and_nifti_outputs_store_warnings_until_a_result_without_any_replaces_them(tmp_path):
    image, warnings = np.arange(6, dtype="f").reshape(2, 3), ["The input is 2×3.", "The run is uncalibrated."]
    for name in ("a.npy", "a.nii", "a.nii.gz"):
        with outputs.open_sample_writer(tmp_path / name, 1, warnings="\n".join(warnings)) as output:
            output.write_slice(0, {"reconstruction": image})
    assert np.load(tmp_path / "a_warnings.npy").tolist() == warnings
    for volume in map(nibabel.load, tmp_path.glob("a.nii*")):
        assert volume.header.extensions[0].get_content().decode().splitlines() == warnings
        np.testing.assert_array_equal(volume.dataobj[..., 0], image.T)
    write_samples(tmp_path / "a.npy", np.ones((1, 2, 3, 3)))
    assert not (tmp_path / "a_warnings.npy").exists()


def test_companion_files_are_not_overwritten(tmp_path):
    (tmp_path / "a_std.npy").write_text("mine")
    with pytest.raises(InputError, match="a_std.npy: exists"):
        write_samples(tmp_path / "a.npy", np.ones((1, 2, 3, 3)))
    with pytest.raises(InputError, match="two inputs"):
        outputs.resolve_output_paths(
            [tmp_path / "b.h5", tmp_path / "b_std.h5"], outputs.SampleRequest(tmp_path, tmp_path / "out", suffix=".nii")
        )


def test_a_format_that_cannot_be_written_is_rejected(mri_run, scan_directory, tmp_path, capsys):
    scan = next((scan_directory / "multicoil_val").iterdir())
    assert_rejected(capsys, run_cli("sample", mri_run, scan, "--out", tmp_path / "a.mat"), "cannot write .mat")
    assert_rejected(capsys, run_cli("sample", mri_run, scan, "--out", tmp_path / "a.h5", "--format", "npy"), "--format")
