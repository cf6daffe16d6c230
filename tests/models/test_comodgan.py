import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY
from flax import traverse_util
from helpers import compute_relative_error
from scipy.signal import convolve2d, correlate2d

import rcgan_jax
from rcgan_jax.data import inpainting_masks
from rcgan_jax.errors import InputError
from rcgan_jax.models import build_critic, build_generator
from rcgan_jax.models.comodgan import _compute_minibatch_std
from rcgan_jax.models.comodgan_layers import ModulatedConv
from rcgan_jax.ops import resampling as convolutions
from rcgan_jax.physics import Masking
from rcgan_jax.problems.inpainting import make_inpainting_operator
from rcgan_jax.sampling.sampler import Sampler

KEY = jax.random.key(0)
FILTER = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64
SMALL_CONFIG = {"widths": (6, 4), "code_size": 5, "mapping_layers": 2, "sees_mask": False, "dropout": 0.5, "rate": 1.0}


def make_normal_array(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def get_parameter_shapes(module, *arguments):
    return jax.eval_shape(module.init, KEY, *arguments)["params"]


def sample_parameters(module, *arguments):
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: rng.standard_normal(leaf.shape, np.float32), get_parameter_shapes(module, *arguments)
    )


def count_parameters(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def count_paper_parameters(size, name="inpainting_paper", **overrides):
    config, image = rcgan_jax.get_config(name), np.zeros((1, size, size, 3), np.float32)
    generator = build_generator(**config.generator.to_dict() | overrides)
    parts = get_parameter_shapes(
        generator, image, make_inpainting_operator(inpainting_masks.make_centre_mask(size)), KEY[None]
    )
    critic = get_parameter_shapes(build_critic(config.critic.name, config.critic.widths), np.tile(image, 2))
    return [
        *(count_parameters(parts[part]) for part in ("mapping", "encoder", "decoder")),
        count_parameters(parts),
        count_parameters(critic),
    ]


def test_parameter_counts_match_the_paper():
    assert count_paper_parameters(256) == [2_101_248, 31_841_408, 45_234_594, 79_177_250, 28_866_049]
    assert count_paper_parameters(128) == [2_101_248, 31_399_168, 44_004_637, 77_505_053, 28_397_569]
    assert count_paper_parameters(256, "inpainting_paper+comodgan", sees_mask=True)[3:] == [
        79_177_250 + 128,
        28_866_049 + 4608,
    ]


def convolve_plane(plane, taps):
    return correlate2d(plane, taps, "same")


def convolve_plane_up(plane, taps):
    dilated = np.kron(plane, [[1, 0], [0, 0]])[:-1, :-1]
    return convolve2d(np.pad(convolve2d(dilated, taps), 1), 4 * FILTER, "valid")


def convolve_plane_down(plane, taps):
    return correlate2d(convolve2d(np.pad(plane, (len(taps) + 1) // 2), FILTER, "valid"), taps, "valid")[::2, ::2]


def convolve_planes(reference, image, kernel):
    planes = np.moveaxis(image, -1, 0)
    return np.stack([sum(map(reference, planes, taps)) for taps in kernel.transpose(3, 2, 0, 1)], axis=-1)


@pytest.mark.parametrize(
    ("convolution", "reference", "taps"),
    [
        (convolutions.convolve_unstrided, convolve_plane, 3),
        (convolutions.convolve_up, convolve_plane_up, 3),
        (convolutions.convolve_unstrided, convolve_plane, 1),
    ],
)
@pytest.mark.usefixtures("float32_precision")
def test_modulated_convolution_equals_a_kernel_per_sample(convolution, reference, taps):
    x, style = make_normal_array(2, 4, 6, 3), make_normal_array(2, 7)
    layer = ModulatedConv(5, taps, convolution, demodulate=taps > 1)
    params = sample_parameters(layer, x, style)
    scales = style @ params["affine"]["kernel"] / np.sqrt(7) + params["affine"]["bias"]
    kernels = params["kernel"] / np.sqrt(3 * taps**2) * scales[:, None, None, :, None]
    if taps > 1:
        kernels /= np.sqrt(np.sum(kernels**2, axis=(1, 2, 3), keepdims=True) + 1e-8)
    expected = (
        np.stack([convolve_planes(reference, *example) for example in zip(x, kernels, strict=True)]) + params["bias"]
    )
    assert compute_relative_error(jax.jit(layer.apply)({"params": params}, x, style), expected) < 1e-5


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.usefixtures("float32_precision")
def test_convolving_down_filters_first(taps):
    x, kernel = make_normal_array(1, 4, 6, 3), make_normal_array(taps, taps, 3, 2)
    assert (
        compute_relative_error(
            jax.jit(convolutions.convolve_down)(x, kernel)[0], convolve_planes(convolve_plane_down, x[0], kernel)
        )
        < 1e-5
    )


def test_cpu_kernels_match_the_first_and_second_derivatives_of_native_convolutions(monkeypatch):
    def compute_gradient():
        def compute_score(x, kernels):
            for layer, kernel in zip(("convolve_unstrided", "convolve_down", "convolve_up"), kernels, strict=True):
                x = jnp.sin(getattr(convolutions, layer)(x, kernel))
            return x.sum()

        def compute_loss(kernels):
            return compute_score(x, kernels) + jnp.sum(jax.grad(compute_score)(x, kernels) ** 2)

        x = make_normal_array(2, 4, 6, 2)
        return jax.jit(jax.grad(compute_loss))(make_normal_array(3, 3, 3, 2, 2) / 3)

    actual = compute_gradient()
    monkeypatch.setattr(convolutions, "platform_dependent", lambda cpu, default: default())
    monkeypatch.setattr(convolutions, "convolve_reverse_mode", convolutions.convolve_reverse_mode.fun)
    for name in ("convolve_down", "convolve_up"):  # without jit, whose cache holds the CPU kernels
        monkeypatch.setattr(convolutions, name, getattr(convolutions, name).__wrapped__)
    monkeypatch.setattr(convolutions, "apply_blur_filter", convolutions.apply_blur_filter.fun)
    assert compute_relative_error(actual, compute_gradient()) < 1e-4


@pytest.mark.usefixtures("float32_precision")
def test_networks_match_the_pytorch_implementation(monkeypatch):
    """tests/answers/make_generators.py stored the weights, inputs and outputs. PyTorch's images lie in [−1, 1]."""
    stored = traverse_util.unflatten_dict(dict(np.load(ANSWERS_DIRECTORY / "comodgan.npz")), sep=".")
    x, op = stored["x"], Masking(stored["mask"])
    # The per-pixel noise has weight zero, so only the latent code matters.
    monkeypatch.setattr(
        "rcgan_jax.models.comodgan.sample_normal",
        lambda keys, shape: stored["code"] if shape == (5,) else np.ones((len(keys), *shape), np.float32),
    )
    generator = build_generator("comodgan", **SMALL_CONFIG)
    images = jax.jit(generator.apply)({"params": stored["generator"]}, op.apply(x), op, jax.random.split(KEY))
    assert compute_relative_error(2 * images - 1, stored["images"]) < 1e-4
    critic, pair = build_critic("comodgan", (6, 4)), np.concatenate([x, x[::-1]], axis=-1)
    assert (
        compute_relative_error(2 * jax.jit(critic.apply)({"params": stored["critic"]}, pair), stored["scores"]) < 1e-4
    )


def build_small_sampler(y, op):
    generator = build_generator("comodgan", **SMALL_CONFIG)
    return Sampler(get_parameter_shapes(generator, y, op, KEY[None]), op, generator, data_consistency=False)


def test_an_accelerator_runs_the_encoder_once_and_in_bfloat16(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    y, op = np.zeros((1, 6, 7, 2), np.float32), Masking(np.ones((6, 7, 1), np.float32))
    sampler = build_small_sampler(y, op)
    traced = jax.jit(partial(Sampler.draw_samples, num_samples=5)).trace(sampler, KEY[None], y, op)
    assert traced.out_info.shape == (1, 5, 6, 7, 2)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    outputs = re.findall(r"stablehlo\.convolution.*-> tensor<(\d+)x.*x(\w+)>$", text, re.MULTILINE)
    assert sorted(outputs) == [("1", "bf16")] * 3 + [("5", "bf16")] * 3
    assert set(re.findall(r"feature_group_count = (\d+)", text)) == {"1"}


def test_dropout_applies_only_in_training():
    y, op = np.ones((1, 8, 8, 1), np.float32), Masking(np.ones(1, np.float32))
    generator = build_generator("comodgan", **SMALL_CONFIG)
    variables = {"params": get_parameter_shapes(generator, y, op, KEY[None])}
    for network, has_dropout in ((generator, False), (generator.clone_for_training(), True)):
        assert ("bernoulli" in str(jax.make_jaxpr(network.apply)(variables, y, op, KEY[None]))) == has_dropout


def test_image_size_other_than_the_training_size_is_rejected():
    op = Masking(np.ones(1, np.float32))
    sampler = build_small_sampler(np.zeros((1, 8, 8, 1), np.float32), op)
    with pytest.raises(InputError, match="only at the size of its training"):
        jax.eval_shape(Sampler.sample, sampler, KEY, np.zeros((1, 9, 8, 1), np.float32))


def test_minibatch_std_is_computed_within_groups_of_four():
    h = make_normal_array(8, 2, 2, 3)
    expected = [h[index % 2 :: 2].std(axis=0).mean() for index in range(8)]
    np.testing.assert_allclose(jax.jit(_compute_minibatch_std)(h)[:, 1, 1, 0], expected, rtol=1e-5)
