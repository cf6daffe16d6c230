import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY
from answers.make_fastmri import MASK_CASES

from rcgan_jax.errors import InputError
from rcgan_jax.physics.fastmri_masks import PROTOCOLS, sample_fastmri_mask


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_masks_equal_those_of_the_fastmri_package(protocol):
    actual = np.hstack([sample_fastmri_mask(protocol, width, seed) for width, seed in MASK_CASES])[0]
    with np.load(ANSWERS_DIRECTORY / "fastmri.npz") as answers:
        np.testing.assert_array_equal(actual, answers[protocol])


def test_an_unknown_protocol_is_rejected_with_the_known_names():
    with pytest.raises(InputError, match="'4x'; it must be one of fastmri_random_4, fastmri_random_8"):
        sample_fastmri_mask("4x", 320, 0)
