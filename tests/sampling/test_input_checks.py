import jax
import numpy as np
import pytest
from helpers import FORMAT_1_DIRECTORY, compute_centred_fft2, make_equispaced_mask, sample_complex_normal

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.physics import MulticoilMRI, root_sum_of_squares
from rcgan_jax.posterior import summarise
from rcgan_jax.sampling.input_checks import check_measurement

MASK = make_equispaced_mask(32)
KSPACE = (sample_complex_normal(0, 1, 32, 32, 2) * MASK[:, None]).astype("F")
Y = compute_centred_fft2(KSPACE, (1, 2), inverse=True).astype("F")


@pytest.mark.parametrize(
    ("y", "mask", "cause"),
    [
        (KSPACE, MASK, "y is k-space"),
        (Y, np.fft.ifftshift(MASK), "op.mask is densest at its edges"),
        (np.where(Y[0, 3, 4, 1] == Y, np.nan, Y), MASK, "y has NaN"),
        (np.where(Y[0, 3, 4, 1] == Y, np.inf, Y), MASK, "y has NaN or infinite"),
    ],
)
def test_each_function_names_an_invalid_argument(y, mask, cause):
    sampler, key, op = rcgan_jax.load(FORMAT_1_DIRECTORY / "mri"), jax.random.key(0), MulticoilMRI(mask)
    for call in (
        lambda: sampler.sample(key, y, op),
        lambda: sampler.reconstruct(y=y, op=op),
        lambda: summarise(sampler.replace(op=op), key, y),
    ):
        with pytest.raises(InputError, match=cause):
            call()


def test_white_noise_blank_images_and_a_point_source_are_valid():
    point, alternate_columns = np.zeros_like(Y), np.arange(32) % 2 == 0
    point[0, 16, [0, 16]] = 1  # like k-space, it is zero outside the mask's columns
    for y, mask in ((Y, MASK), (0 * Y, MASK), (Y, np.ones(32, bool)), (point, alternate_columns)):
        assert check_measurement(y, MulticoilMRI(mask)) is None


def test_inside_jit_nothing_is_checked_and_nan_propagates():
    assert not jax.make_jaxpr(check_measurement)(KSPACE, MulticoilMRI(MASK)).eqns
    actual = jax.jit(root_sum_of_squares)(np.float32([[np.nan, 1], [0, 0], [3, 4]]))
    np.testing.assert_array_equal(actual, [np.nan, 0, 5])
