import jax
import numpy as np
import pytest
from helpers import compute_centred_fft2, compute_relative_error, make_equispaced_mask, sample_complex_normal

from rcgan_jax.errors import InputError
from rcgan_jax.physics import MulticoilMRI

KSPACE, MASK = sample_complex_normal(0, 2, 7, 12, 3), make_equispaced_mask(12, 3, 2)


def test_values_outside_an_explicit_mask_are_ignored():
    y, op = MulticoilMRI.from_kspace(np.where(MASK[:, None], KSPACE, np.nan), MASK)
    assert compute_relative_error(y, compute_centred_fft2(KSPACE * MASK[:, None], (1, 2), inverse=True)) < 1e-6
    assert op.mask is MASK


def test_default_mask_is_inferred_from_zeros_with_and_without_jit():
    y, op = MulticoilMRI.from_kspace(KSPACE * MASK[:, None])
    np.testing.assert_array_equal(op.mask, np.broadcast_to(MASK, (2, 1, 12)))
    traced_y, traced_op = jax.jit(MulticoilMRI.from_kspace)(KSPACE * MASK[:, None])
    np.testing.assert_array_equal(traced_op.mask, np.broadcast_to(MASK, (2, 7, 12)))
    assert compute_relative_error(traced_y, y) < 1e-6


@pytest.mark.parametrize("mask", [np.arange(12) % 2 == 0, make_equispaced_mask(12, 3, 4)])
def test_only_a_mask_without_a_sampled_centre_draws_a_warning(caplog, mask):
    MulticoilMRI.from_kspace(KSPACE, mask)
    assert ("no fully sampled centre" in caplog.text) != mask[5]


def test_unshifted_kspace_is_rejected():
    kspace = KSPACE.copy()
    kspace[:, 0, 0] *= 100
    with pytest.raises(InputError, match="apply fftshift"):
        MulticoilMRI.from_kspace(kspace, MASK)


@pytest.mark.parametrize("kspace", [KSPACE[0], KSPACE.real])
def test_kspace_with_invalid_rank_or_dtype_is_rejected(kspace):
    with pytest.raises(InputError, match=r"kspace must be complex, of shape \(batch, H, W, coils\)"):
        MulticoilMRI.from_kspace(kspace)
