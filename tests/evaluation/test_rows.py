import h5py
import numpy as np
import pytest
from scan_writers import write_cfl

from rcgan_jax.data.partitioning import PerFileExampleSets
from rcgan_jax.errors import InputError
from rcgan_jax.evaluation import tables
from rcgan_jax.evaluation.baselines import ClassicalBaseline, ClassicalMethod, _ValidationScore
from rcgan_jax.evaluation.reconstructions import _match_scale
from rcgan_jax.io.reconstructions import find_reconstruction, read_reconstruction
from rcgan_jax.io.scans import list_scans


def test_names_stay_text_in_latex_and_csv():
    lines = tables.format_latex([["Method", "PSNR"], ["[a]_\\input{b}&\n50%", "1 ± 2"]], ["a\n\\b"]).splitlines()
    assert lines[0] == r"% a \b" and lines[5] == r"{[}a]\_\textbackslash{}input\{b\}\& 50\% & 1 $\pm$ 2 \\"
    assert tables.format_csv("abc", [{"a": "-2+3.h5", "b": -2.0}]).splitlines() == ["a,b,c", "'-2+3.h5,-2.0,"]


def test_reconstructions_are_read_from_each_format_and_checked(tmp_path):
    images = np.random.default_rng(0).random((2, 8, 7), np.float32)
    np.save(tmp_path / "a.npy", 1j * images)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["reconstruction"] = images
    write_cfl(tmp_path / "c.cfl", images.transpose(1, 2, 0).reshape(8, 7, *[1] * 11, 2))
    for stem in "abc":
        path = find_reconstruction(tmp_path, tmp_path / "scans" / f"{stem}.dat")
        np.testing.assert_allclose(read_reconstruction(path, (2, 4, 4)), images[:, 2:6, 1:5], 1e-6)
    for shape in ((1, 4, 4), (2, 9, 7)):
        with pytest.raises(InputError, match=r"has shape \(2, 8, 7\)"):
            read_reconstruction(path, shape)
    with pytest.raises(InputError, match="expected one of d.h5, d.npy, d.cfl"):
        find_reconstruction(tmp_path, tmp_path / "d.h5")
    np.save(tmp_path / "a.npy", images * np.nan)
    with pytest.raises(InputError, match="NaN"):
        read_reconstruction(tmp_path / "a.npy", images.shape)


def test_only_a_reconstruction_in_other_units_is_rescaled(tmp_path, caplog):
    truth = np.arange(4.0)
    assert _match_scale(0.9 * truth, truth, tmp_path, "tool") == pytest.approx(0.9 * truth) and not caplog.text
    assert _match_scale(64 * truth, truth, tmp_path, "tool") == pytest.approx(truth) and "optimistic" in caplog.text


def test_a_weight_is_never_chosen_on_the_subject_that_is_scored(scan_directory, monkeypatch):
    """Each scan's one example is its PSNR at each weight."""
    scans, psnrs = list_scans(scan_directory / "multicoil_holdout"), ([9, 0, 0], [0, 0, 1])
    monkeypatch.setattr(ClassicalBaseline, "_score_weights", lambda _, subject, row: _ValidationScore(subject, 0, row))
    method = ClassicalMethod(None, 1, (1, 2, 3), 2)
    both = PerFileExampleSets([lambda row=row: [[row]] for row in psnrs], scans)
    first = PerFileExampleSets(both.readers[:1], scans[:1])
    assert [ClassicalBaseline(method, None, both, both).select_weight(index, 0) for index in range(2)] == [3, 1]
    assert ClassicalBaseline(method, None, first, both).select_weight(0, 0) == 3
    baseline = ClassicalBaseline(method, None, first, first)
    assert baseline.select_weight(0, 0) == 2 and "the default" in baseline.describe_weights()["selection"]
