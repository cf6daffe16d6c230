"""The stored reference outputs, and the weights that produced them."""

import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY, make_seeded_weight
from safetensors.numpy import save_file

from rcgan_jax.metrics.weights import get_checkpoint_layout


def load_reference_output(name, weights, kind):
    with np.load(ANSWERS_DIRECTORY / "networks.npz") as outputs:
        return outputs[f"{name} {weights} {kind}"]


def get_weights_directory(backbone, weights, tmp_path_factory):
    """Return a directory of seeded weights, or None for pretrained ones. Skip the test if those are unavailable."""
    if weights == "pretrained":
        from huggingface_hub import errors, hf_hub_download

        try:
            hf_hub_download(f"timm/{backbone}.tv_in1k", "model.safetensors")
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
            pytest.skip("needs the Hugging Face hub")
        return None
    path = tmp_path_factory.getbasetemp() / f"{backbone}.safetensors"
    if not path.exists():
        save_file(
            {name: make_seeded_weight(name, shape) for name, shape in get_checkpoint_layout(backbone).values()}, path
        )
    return str(path.parent)
