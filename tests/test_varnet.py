import jax
import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY
from flax.traverse_util import unflatten_dict
from helpers import compute_centred_fft2

import rcgan_jax
from rcgan_jax.models import build_generator
from rcgan_jax.physics import MulticoilMRI, root_sum_of_squares


@pytest.fixture(scope="module")
def reference():
    arrays = unflatten_dict(dict(np.load(ANSWERS_DIRECTORY / "varnet.npz")), sep="/")
    arrays["y"] = np.moveaxis(compute_centred_fft2(arrays["kspace"], (2, 3), inverse=True), 1, -1).astype(np.complex64)
    return arrays | {"op": MulticoilMRI(arrays["mask"][:, None])}


@pytest.mark.usefixtures("float32_precision")
def test_output_matches_fastmri_and_ignores_empty_coils(reference):
    network = build_generator("varnet", cascades=2, width=3, pools=2, maps_width=2, maps_pools=1)
    y = np.pad(reference["y"], ((0, 0), (0, 0), (0, 0), (0, 1)))
    coil_images = jax.jit(network.apply)({"params": reference["params"]}, y, reference["op"])
    error = np.abs(root_sum_of_squares(coil_images) - reference["image"]).max() / reference["image"].max()
    print(f"largest error, relative to the peak: {error:.1e}")
    assert error < 1e-4 and not coil_images[..., -1].any()


def test_parameter_count_matches_fastmri(reference):
    network = build_generator(**rcgan_jax.get_config("varnet").generator.to_dict())
    shapes = jax.eval_shape(network.init, jax.random.key(0), reference["y"], reference["op"])
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == reference["full_size_parameters"]
