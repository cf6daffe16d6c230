"""Complex data as users save it."""

import h5py
import numpy as np
import pytest
import scipy.io
from helpers import make_equispaced_mask, sample_complex_normal, write_scan
from scan_writers import PYTHON_AXES

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans import read_scan

K = sample_complex_normal(0, 2, 3, 16, 12)


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


WRITERS = [
    ("a.h5", write_hdf5),
    ("a.mat", write_hdf5),
    ("a.mat", scipy.io.savemat),
    ("a.npz", lambda path, arrays: np.savez(path, **arrays)),
]


@pytest.mark.parametrize(("name", "write"), WRITERS)
@pytest.mark.parametrize(
    ("arrays", "axes"),
    [
        ({"kspace": K}, PYTHON_AXES),
        ({"kspace_real": K.real, "kspace_imag": K.imag}, PYTHON_AXES),
        ({"real": K.real, "imag": K.imag}, PYTHON_AXES),
        ({"rawRe": K.real, "rawIm": K.imag, "other": 2 * K}, f"raw:{PYTHON_AXES}"),
        ({"kspace": np.stack([K.real, K.imag], axis=-1)}, f"{PYTHON_AXES},complex"),
        ({"kspace": np.stack([K.real, K.imag])}, f"complex,{PYTHON_AXES}"),
    ],
)
def test_real_and_imaginary_parts_may_be_stored_apart(tmp_path, name, write, arrays, axes):
    write(tmp_path / name, arrays)
    np.testing.assert_array_equal(read_scan(tmp_path / name, axes).kspace, K, strict=True)


@pytest.mark.parametrize("name", ["a.h5", "a.mat"])
def test_a_compound_type_from_h5py_is_read_in_row_major_order(tmp_path, name):
    write_hdf5(tmp_path / name, {"kspace": np.rec.fromarrays([K.real, K.imag], names="real,imag")})
    np.testing.assert_array_equal(read_scan(tmp_path / name, PYTHON_AXES).kspace, K)


def test_axes_apply_to_an_hdf5_scan_and_its_mask(tmp_path):
    mask = make_equispaced_mask(16)[:, None] & make_equispaced_mask(12)
    scan = read_scan(write_scan(tmp_path / "a.h5", K.T, mask=mask.T), "width,height,coils,slices")
    np.testing.assert_array_equal(scan.kspace, K)
    assert (scan.masks == mask).all()


def test_a_complex_axis_must_have_two_parts(tmp_path):
    np.save(tmp_path / "a.npy", K.real)
    with pytest.raises(InputError, match="has size 3, not 2"):
        read_scan(tmp_path / "a.npy", "slices,complex,height,width")


@pytest.mark.parametrize(("name", "write_arrays"), WRITERS)
@pytest.mark.parametrize("mask_axes", ["w", "hw", "shw", "schw"])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_stored_mask_is_obeyed_in_every_array_format(name, write_arrays, mask_axes, is_reversed, tmp_path):
    kspace, expected = K.copy(), np.tile(make_equispaced_mask(12, 2, 4), (2, 16, 1))
    kspace[..., 8, 6] = 100
    expected[:, 2, 2], expected[1, 3, 2] = "h" not in mask_axes, "s" not in mask_axes
    mask = {"w": expected[0, 0], "hw": expected[0], "shw": expected, "schw": expected[:, None].repeat(3, 1)}[mask_axes]
    arrays = {"kspace": kspace, "mask": mask}
    write_arrays(tmp_path / name, {key: values.T if is_reversed else values for key, values in arrays.items()})
    scan = read_scan(tmp_path / name, "width,height,coils,slices" if is_reversed else "slices,coils,height,width")
    assert (scan.masks == expected).all()
