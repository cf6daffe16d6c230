"""The other formats through the commands. Their readers have their own tests."""

import h5py
import nibabel
import numpy as np
import pytest
from helpers import FORMAT_1_DIRECTORY, SMALL_MRI, assert_rejected, compute_relative_error, run_cli
from scan_writers import PYTHON_AXES, write_in_format

import rcgan_jax
from rcgan_jax.data.problem import TestRequest as Request
from rcgan_jax.io import runs
from rcgan_jax.physics.simulation import simulate_kspace, simulate_phantom
from rcgan_jax.problems.mri import MriProblem

RUN = FORMAT_1_DIRECTORY / "mri"


def read_samples(path):
    with h5py.File(path) as file:
        return file["samples"][()]


@pytest.mark.slow
def test_odd_single_coil_scans_in_a_read_only_directory_give_the_same_samples_in_any_format(tmp_path):
    kspace, directory = simulate_kspace(np.random.default_rng(0), 2, 1, 33)[..., 1:-1], tmp_path / "données brutes"
    paths = [write_in_format(directory, name, kspace)[0] for name in ("plain.npy", "ismrmrd.mrd", "zipped.npz")]
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
    for path in (*paths, directory):
        path.chmod(0o555)
    assert run_cli("sample", RUN, directory, "--num-samples", 2, "--out", tmp_path / "out", "--axes", PYTHON_AXES) == 0
    first, *others = (read_samples(tmp_path / "out" / f"{path.stem}.h5") for path in paths)
    assert first.shape == (2, 2, 33, 31) and first.std(axis=1).any()
    np.testing.assert_array_equal(others, [first, first])
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}
    directory.chmod(0o755)


def test_sample_asks_for_axes_and_overwrites_no_array(tmp_path, capsys):
    path, _ = write_in_format(tmp_path, "plain.npy", simulate_kspace(np.random.default_rng(0), 1, 2, 16), "a_std")
    assert_rejected(capsys, run_cli("sample", RUN, path, "--out", tmp_path / "out.h5"), "a_std.npy", "--axes")
    for out in (tmp_path, tmp_path / "a.npy"):
        status = run_cli("sample", RUN, path, "--out", out, "--format", "npy", "--axes", PYTHON_AXES)
        assert_rejected(capsys, status, "a_std.npy", "will not be overwritten")
    assert list(tmp_path.iterdir()) == [path]


def test_neither_file_of_a_bart_pair_is_overwritten(tmp_path, capsys):
    path, _ = write_in_format(tmp_path, "bart.cfl", simulate_kspace(np.random.default_rng(0), 1, 2, 16))
    for out in (path, path.with_suffix(".hdr")):
        assert_rejected(capsys, run_cli("sample", RUN, path, "--out", out), out.name)
        assert_rejected(capsys, run_cli("evaluate", RUN, "--data", path, "--out", out), "will not be overwritten")


def test_the_runs_axes_apply_only_to_training_and_the_stored_test_split(tmp_path):
    kspace = simulate_kspace(np.random.default_rng(0), 1, 4, 32)
    examples = []
    for name in ("fastmri.h5", "v7.mat"):
        axes = [write_in_format(tmp_path / name, name, scale * kspace, stem)[1] for scale, stem in enumerate("ab", 1)][
            0
        ]
        settings = SMALL_MRI | {"data.path": str(tmp_path / name), "data.axes": axes}
        problem = MriProblem(rcgan_jax.get_config("mri_tiny", settings))
        _, sets = problem.load_test_sets(Request(problem.prepare_data()))
        examples.append([problem.training_slices[0]["image"], next(iter(sets))[0].x])
    np.testing.assert_array_equal(*examples)
    with pytest.raises(ValueError, match="--axes"):
        problem.load_test_sets(Request({}, tmp_path / name))


def test_only_stored_mri_runs_get_the_default_axes_key():
    assert runs.read_description(RUN).config.data.axes == ""
    assert "axes" not in runs.read_description(FORMAT_1_DIRECTORY / "gaussian").config.data


def test_magnitude_volumes_are_prepared_and_scored_as_simulated(tmp_path, caplog):
    volume = np.abs(simulate_phantom(np.random.default_rng(0), 32))[..., None]
    for name in ("a.nii", "b.nii.gz"):
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / name)
    settings = SMALL_MRI | {"data.path": str(tmp_path), "data.virtual_coils": 8}
    problem = MriProblem(rcgan_jax.get_config("mri", settings))
    splits = problem.prepare_data()
    assert problem.config.data.diversify
    assert "are simulated" in caplog.text and "simulated" in problem.load_test_sets(Request(splits))[0]
    assert (
        compute_relative_error(np.linalg.norm(problem.training_slices[0]["image"], axis=-1), volume.T / volume.max())
        < 0.05
    )
