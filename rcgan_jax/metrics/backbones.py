"""VGG-16 and Inception-v3 without their classifiers. Layers carry the names that they have in timm's checkpoints."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.convolution import convolve_precisely

VGG_WIDTHS = (64, 128, 256, 512, 512)
_VGG_LAYER_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_Conv = partial(nn.Conv, precision="highest")
max_pool_2x2 = partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2))
_max_pool_3x3 = partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
_average_pool_3x3 = partial(nn.avg_pool, window_shape=(3, 3), padding="SAME")


def convert_to_rgb(images: Array, min_size: int) -> Array:
    """Real images (n, H, W) or (n, H, W, 3) as float32 (n, H, W, 3)."""
    if images.ndim < 3 or images.shape[3:] not in [(), (1,), (3,)] or jnp.iscomplexobj(images):
        raise InputError(f"expected real images (n, H, W) or (n, H, W, 3), got {images.dtype} {images.shape}")
    n, height, width = images.shape[:3]
    if min(height, width) < min_size:
        raise InputError(f"this network needs images of at least {min_size}×{min_size} pixels, got {height}×{width}")
    images = images[..., None] if images.ndim == 3 else images
    return jnp.broadcast_to(images.astype(jnp.float32), (n, height, width, 3))


def _standardise_images(images: Array) -> Array:
    """Standardise with ImageNet's channel means and standard deviations."""
    return (images - jnp.array([0.485, 0.456, 0.406])) / jnp.array([0.229, 0.224, 0.225])


class VGG16(nn.Module):
    """Images (n, H, W, 3) in [0, 1] to the last activations of each of the five stages, before their pooling."""

    pool: Callable[[Array], Array] = max_pool_2x2

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        stages: list[Array] = []
        for width, layers in zip(VGG_WIDTHS, _VGG_LAYER_INDICES, strict=True):
            x = self.pool(stages[-1]) if stages else _standardise_images(images)
            for layer in layers:
                x = nn.relu(_Conv(width, (3, 3), conv_general_dilated=convolve_precisely, name=f"features.{layer}")(x))
            stages.append(x)
        return stages


class InceptionV3(nn.Module):
    """Images (n, 299, 299, 3) in [0, 1] to 2,048 pooled features: torchvision's graph, without its input transform."""

    @nn.compact
    def __call__(self, images: Array) -> Array:
        x = self._apply_conv("Conv2d_1a_3x3", _standardise_images(images), 32, (3, 3), stride=2)
        x = self._apply_conv("Conv2d_2a_3x3", x, 32, (3, 3), padding="VALID")
        x = _max_pool_3x3(self._apply_conv("Conv2d_2b_3x3", x, 64, (3, 3)))
        x = self._apply_conv("Conv2d_3b_1x1", x, 80)
        x = _max_pool_3x3(self._apply_conv("Conv2d_4a_3x3", x, 192, (3, 3), padding="VALID"))
        for block, pool_width in [("5b", 32), ("5c", 64), ("5d", 64)]:
            x = self._apply_mixed_35(f"Mixed_{block}.branch", x, pool_width)
        x = self._apply_reduction_35("Mixed_6a.branch", x)
        for block, width in [("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)]:
            x = self._apply_mixed_17(f"Mixed_{block}.branch", x, width)
        x = self._apply_reduction_17("Mixed_7a.branch", x)
        for block in ["7b", "7c"]:
            x = self._apply_mixed_8(f"Mixed_{block}.branch", x)
        return x.mean(axis=(1, 2))

    # Blocks are named after the side of the grid that they read.

    def _apply_mixed_35(self, name: str, x: Array, pool_width: int) -> Array:
        return _concatenate_branches(
            self._apply_conv(name + "1x1", x, 64),
            self._apply_chain(name + "5x5", x, 48, (64, (5, 5))),
            self._apply_chain(name + "3x3dbl", x, 64, (96, (3, 3)), (96, (3, 3))),
            self._apply_conv(name + "_pool", _average_pool_3x3(x), pool_width),
        )

    def _apply_reduction_35(self, name: str, x: Array) -> Array:
        shallow = self._apply_conv(name + "3x3", x, 384, (3, 3), stride=2)
        deep = self._apply_chain(name + "3x3dbl", x, 64, (96, (3, 3)))
        deep = self._apply_conv(name + "3x3dbl_3", deep, 96, (3, 3), stride=2)
        return _concatenate_branches(shallow, deep, _max_pool_3x3(x))

    def _apply_mixed_17(self, name: str, x: Array, width: int) -> Array:
        row, column = (1, 7), (7, 1)
        return _concatenate_branches(
            self._apply_conv(name + "1x1", x, 192),
            self._apply_chain(name + "7x7", x, width, (width, row), (192, column)),
            self._apply_chain(name + "7x7dbl", x, width, (width, column), (width, row), (width, column), (192, row)),
            self._apply_conv(name + "_pool", _average_pool_3x3(x), 192),
        )

    def _apply_reduction_17(self, name: str, x: Array) -> Array:
        shallow = self._apply_conv(name + "3x3_2", self._apply_chain(name + "3x3", x, 192), 320, (3, 3), stride=2)
        deep = self._apply_chain(name + "7x7x3", x, 192, (192, (1, 7)), (192, (7, 1)))
        deep = self._apply_conv(name + "7x7x3_4", deep, 192, (3, 3), stride=2)
        return _concatenate_branches(shallow, deep, _max_pool_3x3(x))

    def _apply_mixed_8(self, name: str, x: Array) -> Array:
        def apply_branches(stem: str, x: Array) -> list[Array]:
            return [self._apply_conv(stem + "a", x, 384, (1, 3)), self._apply_conv(stem + "b", x, 384, (3, 1))]

        return _concatenate_branches(
            self._apply_conv(name + "1x1", x, 320),
            *apply_branches(name + "3x3_2", self._apply_chain(name + "3x3", x, 384)),
            *apply_branches(name + "3x3dbl_3", self._apply_chain(name + "3x3dbl", x, 448, (384, (3, 3)))),
            self._apply_conv(name + "_pool", _average_pool_3x3(x), 192),
        )

    def _apply_chain(self, name: str, x: Array, bottleneck: int, *layers: tuple[int, tuple[int, int]]) -> Array:
        """Apply a 1×1 convolution and then one for each (width, kernel), numbered from 1."""
        for index, (width, kernel) in enumerate([(bottleneck, (1, 1)), *layers], start=1):
            x = self._apply_conv(f"{name}_{index}", x, width, kernel)
        return x

    def _apply_conv(
        self, name: str, x: Array, width: int, kernel: tuple[int, int] = (1, 1), stride: int = 1, padding: str = "SAME"
    ) -> Array:
        """Convolution, batch norm and ReLU. Strided convolutions never pad."""
        x = _Conv(width, kernel, stride, "VALID" if stride > 1 else padding, use_bias=False, name=f"{name}.conv")(x)
        return nn.relu(nn.BatchNorm(use_running_average=True, epsilon=1e-3, name=f"{name}.bn")(x))


def _concatenate_branches(*branches: Array) -> Array:
    return jnp.concatenate(branches, axis=-1)
