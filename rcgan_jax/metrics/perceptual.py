"""LPIPS (Zhang et al., 2018) in its VGG variant, and DISTS (Ding et al., 2020). Lower is closer in both."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError, MetricUnavailableError
from rcgan_jax.io.torch_checkpoint import read_tensors
from rcgan_jax.metrics.backbones import VGG16, VGG_WIDTHS, convert_to_rgb
from rcgan_jax.metrics.weights import load_backbone

# Show these beside the scores: the rcGAN paper's LPIPS is the AlexNet variant, whose values differ.
PERCEPTUAL_LABELS = {"lpips": "LPIPS (VGG)", "dists": "DISTS"}


def load_perceptual(name: str, folder: str | None = None) -> Callable[[Array, Any], Array]:
    """Return a jitted function from two image batches (n, H, W) or (n, H, W, 3), in [0, 1], to distances (n,).

    If the second argument is a list of k batches, the result is (k, n) and the first is embedded only once.
    `name` is "lpips" or "dists". The channel weights are read from the authors' installed package; VGG-16 comes from
    `folder`, or else from the Hugging Face hub. The function is a pytree of both.
    """
    if name == "lpips":
        distance = _compute_lpips
        widths = {f"lin{stage}.model.1.weight": width for stage, width in enumerate(VGG_WIDTHS)}
        weights = _read_channel_weights("lpips", "weights/v0.1/vgg.pth", widths)
    elif name == "dists":
        distance, widths = _compute_dists, dict.fromkeys(["alpha", "beta"], 3 + sum(VGG_WIDTHS))
        weights = _read_channel_weights("DISTS_pytorch", "weights.pt", widths)
    else:
        raise InputError(f"unknown perceptual distance {name!r}: choose from {', '.join(PERCEPTUAL_LABELS)}")
    return jax.tree_util.Partial(distance, load_backbone("vgg16", folder), weights)


def _read_channel_weights(package: str, file: str, widths: dict[str, int]) -> list[Array]:
    hint = f"Run `pip install --no-deps {package}`; PyTorch is not needed."
    spec = importlib.util.find_spec(package)  # finds the package without importing it, or PyTorch
    if spec is None or spec.origin is None:
        raise MetricUnavailableError(f"the {package} package, which holds the weights, is not installed. {hint}")
    path = Path(spec.origin).parent / file
    try:
        tensors = read_tensors(path)
        return [jnp.asarray(tensors[key].reshape(width)) for key, width in widths.items()]
    except Exception as error:  # a damaged pickle can raise nearly anything
        reason = f"cannot read the weights in the {package} package. Uninstall it. {hint}"
        raise MetricUnavailableError(reason, f"{path} ({error})") from error


def _compare_activations(compare: Callable[..., Array], network: VGG16, variables: Any, a: Array, b: Any) -> Array:
    """Apply `compare` to the images and activations of `a` and of `b`, which may be a list of batches."""
    is_list = isinstance(b, list)
    for other in b if is_list else [b]:
        if other.shape != a.shape:
            raise InputError(f"expected two batches of images of one shape, got {a.shape} and {other.shape}")

    def compute_activations(images: Array) -> list[Array]:
        images = convert_to_rgb(images, min_size=16)
        stages: Any = network.apply(variables, images)
        return [images, *stages]

    reference = compute_activations(a)
    if not is_list:
        return compare(reference, compute_activations(b))
    return jax.lax.map(lambda images: compare(reference, compute_activations(images)), jnp.stack(b))


@jax.jit
def _compute_lpips(variables: dict[str, Any], weights: list[Array], a: Array, b: Array | list[Array]) -> Array:
    """The weighted squared difference of unit-length activations, averaged over positions and summed over stages."""

    def normalise_l2(x: Array) -> Array:
        return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-10)

    def compare_stages(a_stages: list[Array], b_stages: list[Array]) -> Array:
        errors = [
            jnp.mean((normalise_l2(u) - normalise_l2(v)) ** 2, axis=(1, 2))
            for u, v in zip(a_stages[1:], b_stages[1:], strict=True)
        ]
        return jnp.sum(jnp.hstack(weights) * jnp.hstack(errors), axis=1)

    return _compare_activations(compare_stages, VGG16(), variables, a, b)


@jax.jit
def _compute_dists(variables: dict[str, Any], weights: list[Array], a: Array, b: Array | list[Array]) -> Array:
    """The weighted mean over channels of 1 - texture similarity and 1 - structure similarity.

    Each is written as a ratio of squares, not as a difference from 1, so close images lose no digits.
    """

    def compare_stages(a_stages: list[Array], b_stages: list[Array]) -> Array:
        texture, structure = [], []
        for u, v in zip(a_stages, b_stages, strict=True):
            u_mean, v_mean = u.mean(axis=(1, 2)), v.mean(axis=(1, 2))  # (n, channels)
            texture.append((u_mean - v_mean) ** 2 / (u_mean**2 + v_mean**2 + 1e-6))
            structure.append((u - v).var(axis=(1, 2)) / (u.var(axis=(1, 2)) + v.var(axis=(1, 2)) + 1e-6))
        alpha_beta = jnp.hstack(weights)
        return jnp.sum(alpha_beta * jnp.hstack(texture + structure), axis=1) / alpha_beta.sum()

    return _compare_activations(compare_stages, VGG16(pool=_apply_l2_pooling), variables, a, b)


def _apply_l2_pooling(x: Array) -> Array:
    """The root mean square under a 3×3 Hann window, at stride 2: DISTS's antialiased replacement for max pooling."""
    window = np.outer([1, 2, 1], [1, 2, 1]) / 16
    _, height, width, _ = x.shape
    squares = jnp.pad(x**2, ((0, 0), (1, 1), (1, 1), (0, 0)))
    mean = sum(float(w) * squares[:, i : i + height : 2, j : j + width : 2] for (i, j), w in np.ndenumerate(window))
    return jnp.sqrt(mean + 1e-12)
