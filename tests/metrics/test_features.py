import subprocess
import sys

import jax
import numpy as np
import pytest
from answers.inputs import make_images
from answers.stored import get_weights_directory, load_reference_output
from jax.extend.core import subjaxprs
from safetensors.numpy import save_file

from rcgan_jax.errors import InputError
from rcgan_jax.metrics.features import load_features


@pytest.fixture(scope="module")
def vgg16(tmp_path_factory):
    return load_features("vgg16", get_weights_directory("vgg16", "seeded", tmp_path_factory))


@pytest.mark.parametrize("weights", ["seeded", "pretrained"])
@pytest.mark.parametrize(("name", "kinds"), [("vgg16", ["grey", "colour"]), ("inception_v3", ["colour", "large"])])
def test_features_match_timm(name, kinds, weights, tmp_path_factory):
    embed = load_features(name, get_weights_directory(name, weights, tmp_path_factory))
    for kind in kinds:
        np.testing.assert_allclose(
            embed(make_images(kind)), load_reference_output(name, weights, kind), rtol=0, atol=1e-4
        )


def test_each_image_may_have_its_own_units(vgg16):
    rescaled = (make_images("grey").T * np.float32([1e-7, 4e3]) + np.float32([0, -1e3])).T
    np.testing.assert_allclose(vgg16(rescaled), load_reference_output("vgg16", "seeded", "grey"), rtol=0, atol=1e-4)


def test_a_constant_image_has_finite_features(vgg16):
    assert np.isfinite(vgg16(np.full_like(make_images("grey"), 3))).all()


def count_convolutions(jaxpr):
    """Count every call, whereas the lowered text has one function for all layers of equal shape."""
    nested_count = sum(map(count_convolutions, subjaxprs(jaxpr)))
    return nested_count + sum(equation.primitive.name == "conv_general_dilated" for equation in jaxpr.eqns)


def test_weights_are_arguments_and_convolutions_exact(vgg16):
    program = jax.jit(lambda embed, x: embed(x)).lower(vgg16, make_images("grey")).as_text()
    assert len(program) < 100_000
    products = [line for line in program.splitlines() if "stablehlo.convolution" in line or "dot_general" in line]
    assert count_convolutions(jax.make_jaxpr(vgg16)(make_images("grey")).jaxpr) == 13
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.zeros((1, 31, 64)), "at least 32×32 pixels, got 31×64"),
        (np.zeros((64, 64)), "expected real images"),
        (np.zeros((1, 3, 64, 64)), "expected real images"),
        (np.zeros((1, 64, 64), complex), "expected real images"),
    ],
)
def test_unusable_images_are_rejected(vgg16, batch, message):
    with pytest.raises(InputError, match=message):
        vgg16(batch)


def test_an_unknown_network_is_rejected():
    with pytest.raises(InputError, match="choose from vgg16, inception_v3"):
        load_features("resnet")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "has no vgg16.safetensors"),
        (lambda path: path.write_text("<html>"), "does not hold"),
        (lambda path: save_file({"other": np.zeros(1)}, path), "features.0"),
        (lambda path: save_file({"features.0.bias": np.zeros(1)}, path), r"shape \(1,\), not \(64,\)"),
    ],
)
def test_bad_weights_say_what_to_do(tmp_path, write, cause):
    write(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"{cause}.*huggingface.co/timm/vgg16.tv_in1k"):
        load_features("vgg16", str(tmp_path))


def test_an_unreachable_hub_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="could not download.*DIR/vgg16.safetensors"):
        load_features("vgg16")


def test_importing_touches_no_device_hub_or_torch():
    script = """
import sys, jax
from rcgan_jax.metrics import features, frechet, perceptual
jax.config.update("jax_num_cpu_devices", 3)  # raises once a backend has started
assert not {"torch", "huggingface_hub"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
