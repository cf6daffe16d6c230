"""The image embeddings behind CFID and FID: VGG-16 for MRI and Inception-v3 for photographs, as in the paper."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.metrics.backbones import VGG16, InceptionV3, convert_to_rgb, max_pool_2x2
from rcgan_jax.metrics.weights import load_backbone
from rcgan_jax.ops.spatial import crop_or_pad_centre


def load_features(name: str, folder: str | None = None) -> Callable[[Array], Array]:
    """Return a jitted function from images (n, H, W) or (n, H, W, 3), in any units, to features (n, d).

    `name` is "vgg16" (d = 512) or "inception_v3" (d = 2,048); "vgg16_patches" gives (n, patches, 512). Weights come
    from `folder`, or else from the Hugging Face hub. The function is a pytree: pass it to your own jitted code as an
    argument and its weights stay arguments too.
    """
    if name not in _EMBEDDINGS:
        raise InputError(f"unknown feature network {name!r}: choose from {', '.join(_EMBEDDINGS)}")
    return jax.tree_util.Partial(_EMBEDDINGS[name], load_backbone(name.removesuffix("_patches"), folder))


def pad_to_min_size(images: Array) -> Array:
    """Images (n, H, W, ...) that are smaller than VGG's 32×32, centred on black."""
    return crop_or_pad_centre(images, [max(length, 32) for length in images.shape[1:3]], 1)


def _compute_vgg16_activations(variables: dict[str, Any], images: Array) -> Any:
    return VGG16().apply(variables, _normalise_min_max(convert_to_rgb(images, min_size=32)))[-1]


@jax.jit
def _embed_vgg16(variables: dict[str, Any], images: Array) -> Array:
    return max_pool_2x2(_compute_vgg16_activations(variables, images)).mean(axis=(1, 2))


@jax.jit
def _embed_vgg16_patches(variables: dict[str, Any], images: Array) -> Array:
    """One feature vector per 16×16 pixels."""
    return jax.lax.collapse(_compute_vgg16_activations(variables, images), 1, 3)


@jax.jit
def _embed_inception_v3(variables: dict[str, Any], images: Array) -> Any:
    return InceptionV3().apply(variables, _resize_bilinear(_normalise_min_max(convert_to_rgb(images, min_size=2)), 299))


_EMBEDDINGS = {"vgg16": _embed_vgg16, "inception_v3": _embed_inception_v3, "vgg16_patches": _embed_vgg16_patches}


def _normalise_min_max(images: Array) -> Array:
    """Each image to [0, 1] by its own extremes. A constant image becomes black."""
    images = images - images.min(axis=(1, 2, 3), keepdims=True)
    peak = images.max(axis=(1, 2, 3), keepdims=True)
    return images / jnp.where(peak > 0, peak, 1)


def _resize_bilinear(images: Array, size: int) -> Array:
    """Bilinear, with the centres of the corner pixels aligned and no antialiasing, unlike `jax.image.resize`."""
    scale = (size - 1) / (np.array(images.shape[1:3]) - 1)
    shape, transform = (len(images), size, size, 3), (jnp.asarray(scale), jnp.asarray((1 - scale) / 2))
    return jax.image.scale_and_translate(images, shape, (1, 2), *transform, "linear", antialias=False)
