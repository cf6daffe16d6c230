"""PSNR and SSIM as scikit-image defines them, one value per example of (batch, ...), and fastMRI's metrics."""

import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.ops.arrays import compute_example_mean
from rcgan_jax.ops.spatial import crop_or_pad_centre

SSIM_WINDOW_SIZE = 7


def psnr(truth: Array, estimate: Array, peak: float = 1.0) -> Array:
    """Return the PSNR (batch,) in dB, capped at 140 (float32's resolution) so that averages stay finite."""
    return -10 * jnp.log10(jnp.maximum(compute_example_mean(((truth - estimate) / peak) ** 2), 1e-14))


@jax.jit
def ssim(truth: Array, estimate: Array, peak: float = 1.0) -> Array:
    """Return the SSIM (batch,), with a uniform window of 7 along axes 1 and 2, averaged over any channel axis."""
    a, b = truth / peak, estimate / peak
    windows = {axis: min(SSIM_WINDOW_SIZE, a.shape[axis]) for axis in range(1, min(a.ndim, 3))}

    def average_windows(values: Array) -> Array:
        for axis, size in windows.items():
            length = values.shape[axis] - size + 1
            values = jnp.stack([jax.lax.slice_in_dim(values, i, i + length, axis=axis) for i in range(size)]).mean(0)
        return values

    count = jnp.prod(jnp.array(list(windows.values())))
    mean_a, mean_b = average_windows(a), average_windows(b)
    variances = (average_windows(a**2 + b**2) - mean_a**2 - mean_b**2) * count / (count - 1)
    covariance = (average_windows(a * b) - mean_a * mean_b) * count / (count - 1)
    luminance = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    return compute_example_mean(luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2))


@jax.jit
def compute_fastmri_metrics(truth: Array, estimate: Array) -> dict[str, Array]:
    """Return "psnr", "ssim" and "nmse" of one volume (slices, H, W), as `fastmri.evaluate` computes them.

    It crops the rows to a square, and takes the peak from the cropped truth.
    """
    size = min(truth.shape[1:]), truth.shape[2]
    truth, estimate = (crop_or_pad_centre(volume, size, 1) for volume in (truth, estimate))
    truth, estimate = truth / truth.max(), estimate / truth.max()
    nmse = jnp.sum((truth - estimate) ** 2) / jnp.sum(truth**2)
    return {"psnr": psnr(truth[None], estimate[None])[0], "ssim": ssim(truth, estimate).mean(), "nmse": nmse}
