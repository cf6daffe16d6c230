"""3×3 convolutions on images (batch, H, W, channels)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops.spatial import apply_depth_to_space


def _convolve_native(x: Array, kernel: Array, kernel_axes: str = "HWIO") -> Array:
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", kernel_axes, "NHWC"))


def convolve_by_taps(x: Array, kernel: Array) -> Array:
    """Convolve as nine matrix products, whose kernel gradient is up to 1.7 times faster than XLA's on a CPU.

    With a zero column and row appended to each image, a tap is one offset into the flattened pixels.
    """
    batch, height, width, channels = x.shape
    pixel_count, stride = batch * (height + 1) * (width + 1), width + 1
    flat = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0))).reshape(pixel_count, channels)
    flat = jnp.pad(flat, ((stride + 1, stride + 1), (0, 0)))

    @jax.checkpoint  # or the nine shifted copies would be stored
    def add_tap(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.einsum("oi,pi->op", tap[1], jax.lax.dynamic_slice_in_dim(flat, tap[0], pixel_count)), None

    offsets = jnp.array([i * stride + j for i in range(3) for j in range(3)])
    taps = kernel.reshape(9, channels, -1).swapaxes(1, 2)
    total = jax.lax.scan(add_tap, jnp.zeros_like(flat, shape=(kernel.shape[-1], pixel_count)), (offsets, taps))[0]
    return total.T.reshape(batch, height + 1, stride, -1)[:, :height, :width]


@jax.jit
def _convolve_by_taps_on_cpu(x: Array, kernel: Array) -> Array:
    return jax.lax.platform_dependent(x, kernel, cpu=convolve_by_taps, default=_convolve_native)


@jax.custom_jvp
def convolve_same(x: Array, kernel: Array) -> Array:
    """Convolve with a `kernel` (3, 3, inputs, outputs) and zero padding."""
    return _convolve_native(x, kernel)


# Inside a loop, XLA's CPU backend has a fast convolution only for HWIO kernels, which HWOI becomes when transposed.
convolve_same.defjvps(
    lambda dx, _, x, kernel: _convolve_native(dx, kernel.swapaxes(2, 3), "HWOI"),
    lambda dkernel, _, x, kernel: _convolve_by_taps_on_cpu(x, dkernel),
)


@jax.custom_vjp
def convolve_reverse_mode(x: Array, kernel: Array) -> Array:
    """`convolve_same` without forward-mode derivatives, so that a gradient penalty's second derivative is fast too."""
    return _convolve_native(x, kernel)


def _convolve_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    (kernel_cotangent,) = jax.vjp(partial(_convolve_by_taps_on_cpu, x), kernel)[1](cotangent)
    return convolve_reverse_mode(cotangent, kernel[::-1, ::-1].swapaxes(2, 3)), kernel_cotangent


convolve_reverse_mode.defvjp(lambda x, kernel: (convolve_reverse_mode(x, kernel), (x, kernel)), _convolve_backward)


def convolve_precisely(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """`convolve_same` in full float32, with the signature of `lax.conv_general_dilated`.

    On a CPU, XLA convolves maps of up to 8×8 so slowly that they take 90% of VGG's time on small images.
    """
    with jax.default_matmul_precision("highest"):
        return _convolve_by_taps_on_cpu(x, kernel) if max(x.shape[1:3]) <= 8 else _convolve_native(x, kernel)


def convolve_transposed_by_phases(x: Array, kernel: Array, full_size: bool = False) -> Array:
    """`convolve_transposed` per output phase, since on a CPU XLA would multiply by the inserted zeros.

    With `full_size`, the result has 2H + 1 rows and a zero row. Otherwise it is cropped to (2H, 2W).
    """
    rows, columns = x.shape[1] + full_size, x.shape[2] + full_size
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    # (shift, tap) pairs: row 2i reads input i through tap 0 and i − 1 through tap 2; row 2i + 1 reads i through tap 1.
    phase_taps = [[(1, 0), (0, 2)], [(1, 1)]] if full_size else [[(1, 1)], [(1, 2), (2, 0)]]
    phases: Any = [
        sum(padded[:, i : i + rows, j : j + columns] @ kernel[p, q] for i, p in row_taps for j, q in column_taps)
        for row_taps in phase_taps
        for column_taps in phase_taps
    ]
    return apply_depth_to_space(jnp.concatenate(phases, axis=-1))


def convolve_transposed_natively(x: Array, kernel: Array) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_transpose(x, kernel[::-1, ::-1], (2, 2), [(1, 2), (1, 2)], dimension_numbers=axes)


def convolve_transposed(x: Array, kernel: Array) -> Array:
    """Transposed 3×3 convolution of stride 2, padding 1 and output padding 1."""
    return jax.lax.platform_dependent(
        x, kernel, cpu=convolve_transposed_by_phases, default=convolve_transposed_natively
    )
