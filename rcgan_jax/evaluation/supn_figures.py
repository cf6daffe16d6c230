"""The report's figures of an explicit posterior: covariance rows, and true beside modelled residuals."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from rcgan_jax.batch import Batch
from rcgan_jax.evaluation.report_figure import ReportFigure, render_png
from rcgan_jax.sampling.sampler import Sampler
from rcgan_jax.supn import fit_posterior, modelled_image

RESIDUAL_COUNT = 4
VARIANCE_SAMPLE_COUNT = 32
ZOOM_RADIUS = 8  # pixels each way
NO_TICKS: dict[str, list[int]] = {"xticks": [], "yticks": []}


@jax.jit
def _compute_figure_arrays(sampler: Sampler, batch: Batch) -> dict[str, Array]:
    """Of the first channel, which for MRI is the real part and holds nearly all of the image."""
    y = batch.compute_measurement()
    posterior = fit_posterior(sampler, y, batch.op)
    residuals = posterior.sample(jax.random.key(0), VARIANCE_SAMPLE_COUNT) - posterior.mean
    variance = jnp.mean(residuals[:, 0, ..., 0] ** 2, axis=0)
    # The highest-variance pixel of each quadrant.
    i, j = jnp.indices(variance.shape)
    quarter = 2 * (2 * i >= variance.shape[0]) + (2 * j >= variance.shape[1])
    pixels = jax.vmap(lambda q: jnp.unravel_index(jnp.argmax(variance * (quarter == q)), variance.shape))(jnp.arange(4))
    images = {
        "mean": posterior.mean,
        "true": modelled_image(sampler, batch.x, y, batch.op) - posterior.mean,
        "modelled": residuals[:RESIDUAL_COUNT],
        "rows": jax.vmap(lambda row, column: posterior.covariance_row((row, column, 0)))(*pixels),
    }
    return {name: image[..., 0, :, :, 0] for name, image in images.items()} | {"pixels": jnp.stack(pixels, axis=1)}


def _plot_covariance_rows(mean: np.ndarray, pixels: np.ndarray, rows: np.ndarray) -> ReportFigure:
    figure = Figure((14.5, 5.8), layout="constrained")
    axes = figure.subplots(2, 1 + len(pixels), subplot_kw=NO_TICKS)
    axes[0, 0].imshow(mean, cmap="gray")
    axes[0, 0].set_title("Posterior mean")
    axes[1, 0].set_axis_off()
    for label, (i, j), row, (full_axis, zoom_axis) in zip("ABCD", pixels, rows, axes.T[1:], strict=True):
        axes[0, 0].plot(j, i, "+", color="gold")
        axes[0, 0].annotate(label, (j, i), (3, 3), textcoords="offset points", color="gold")
        for axis in (full_axis, zoom_axis):
            mappable = axis.imshow(row / (row[i, j] or 1), cmap="RdBu_r", vmin=-1, vmax=1)
        full_axis.set_title(f"Covariance with {label}")
        extent = ZOOM_RADIUS + 0.5
        zoom_axis.set(xlim=(j - extent, j + extent), ylim=(i + extent, i - extent), title=f"Near {label}")
    figure.colorbar(mappable, ax=axes[:, -1], label="fraction of the pixel's variance")
    caption = (
        "The covariance of every pixel with the highest-variance pixel of each quadrant. "
        "Red is positive and blue is negative. These rows are solved for, not estimated from samples."
    )
    return ReportFigure("Covariance rows", caption, render_png(figure))


def _plot_residuals(true: np.ndarray, modelled: np.ndarray) -> ReportFigure:
    figure = Figure((14.5, 3.1), layout="constrained")
    axes = figure.subplots(1, 1 + len(modelled), subplot_kw=NO_TICKS)
    limit = np.percentile(np.abs([true, *modelled]), 99.5) or 1
    titles = ["True: truth − mean", *(f"Modelled: sample {index + 1} − mean" for index in range(len(modelled)))]
    for axis, title, image in zip(axes, titles, [true, *modelled], strict=True):
        mappable = axis.imshow(image, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axis.set_title(title)
    figure.colorbar(mappable, ax=axes[-1])
    caption = "Under a correct posterior, the true residual matches the modelled ones in magnitude and texture."
    return ReportFigure("True and modelled residuals", caption, render_png(figure))


def plot_explicit_posterior(sampler: Sampler, batch: Batch) -> list[ReportFigure]:
    """`batch` is one example, with a batch axis."""
    arrays = jax.device_get(_compute_figure_arrays(sampler, batch))
    rows_figure = _plot_covariance_rows(arrays["mean"], arrays["pixels"], arrays["rows"])
    return [rows_figure, _plot_residuals(arrays["true"], arrays["modelled"])]
