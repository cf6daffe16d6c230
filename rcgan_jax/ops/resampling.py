"""StyleGAN2's 3×3 convolutions and its filtered changes of resolution, on images (batch, H, W, channels).

On a CPU, XLA's gradients of strided, dilated and depthwise convolutions are up to 25 times slower than the sums of
shifted matrix products that replace them here.
"""

from functools import partial, reduce
from itertools import product

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import platform_dependent

from rcgan_jax.ops.convolution import convolve_reverse_mode, convolve_transposed_by_phases
from rcgan_jax.ops.spatial import apply_depth_to_space

_convolve_nhwc = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def apply_blur_filter(x: Array, before: int, after: int) -> Array:
    """Pad both axes with zeros and filter them with (1, 3, 3, 1)/8, which shortens each by three pixels."""
    x = jnp.pad(x, ((0, 0), (before, after), (before, after), (0, 0)))
    for axis in (1, 2):
        a, b, c, d = (jax.lax.slice_in_dim(x, i, x.shape[axis] - 3 + i, axis=axis) for i in range(4))
        x = (a + d + 3 * (b + c)) / 8
    return x


# The transpose is the same filter. Derived term by term, it takes ten times as long.
apply_blur_filter.defvjp(
    lambda x, before, after: (apply_blur_filter(x, before, after), None),
    lambda before, after, _, cotangent: (apply_blur_filter(cotangent, 3 - before, 3 - after),),
)


def convolve_unstrided(x: Array, kernel: Array) -> Array:
    """At the same resolution, with a 1×1 or 3×3 `kernel` (rows, columns, inputs, outputs)."""
    return x @ kernel[0, 0] if len(kernel) == 1 else convolve_reverse_mode(x, kernel)


@jax.jit
def convolve_down(x: Array, kernel: Array) -> Array:
    """Filter, then convolve at stride 2 with a 1×1 or 3×3 kernel."""
    taps, (batch, height, width, channels) = len(kernel), x.shape
    pad, rows, columns = (taps + 1) // 2, height // 2, width // 2

    def sum_products() -> Array:
        phases = apply_blur_filter(x, pad, pad + 1).reshape(batch, rows + pad - 1, 2, columns + pad - 1, 2, channels)
        products = (
            phases[:, i // 2 : i // 2 + rows, i % 2, j // 2 : j // 2 + columns, j % 2] @ kernel[i, j]
            for i, j in product(range(taps), repeat=2)
        )
        return reduce(jnp.add, products)

    return platform_dependent(
        cpu=sum_products, default=lambda: _convolve_nhwc(apply_blur_filter(x, pad, pad), kernel, (2, 2), "VALID")
    )


@jax.jit
def convolve_up(x: Array, kernel: Array) -> Array:
    """A transposed 3×3 convolution of stride 2, then the filter."""
    convolve_dilated = partial(_convolve_nhwc, x, kernel[::-1, ::-1], (1, 1), ((2, 2), (2, 2)), lhs_dilation=(2, 2))
    return 4 * platform_dependent(
        cpu=lambda: apply_blur_filter(convolve_transposed_by_phases(x, kernel, full_size=True), 1, 0),
        default=lambda: apply_blur_filter(convolve_dilated(), 1, 1),
    )


def upsample_image(x: Array) -> Array:
    """Double the resolution by zero insertion and filtering."""
    return 4 * apply_blur_filter(apply_depth_to_space(jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, 3 * x.shape[-1])))), 2, 1)
