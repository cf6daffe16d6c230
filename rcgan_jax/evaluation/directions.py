"""The report's figure of the principal directions of uncertainty."""

import numpy as np
from matplotlib.figure import Figure

from rcgan_jax.evaluation.figures import prepare_for_display
from rcgan_jax.evaluation.report_figure import ReportFigure, render_png
from rcgan_jax.evaluation.scoring import EvaluationImages
from rcgan_jax.posterior import principal_directions

DIRECTION_COUNT = 3
STD_MULTIPLES = (-3, 0, 3)


def plot_principal_directions(example: EvaluationImages) -> ReportFigure:
    directions = principal_directions(example.samples[None], DIRECTION_COUNT)
    average, peak = example.samples.mean(axis=0), example.truth.max() or 1
    figure = Figure((9.5, 2.4 * DIRECTION_COUNT), layout="constrained")
    axes = figure.subplots(DIRECTION_COUNT, 1 + len(STD_MULTIPLES), subplot_kw={"xticks": [], "yticks": []})
    for row, vector, std, fraction in zip(axes, *(np.asarray(field[0]) for field in directions), strict=True):
        signed = vector.reshape(*vector.shape[:2], -1).mean(axis=-1)
        limit = np.abs(signed).max() or 1
        row[0].imshow(signed, cmap="RdBu_r", vmin=-limit, vmax=limit)
        row[0].set_ylabel(f"{fraction:.0%} of the variance")
        for axis, multiple in zip(row[1:], STD_MULTIPLES, strict=True):
            axis.imshow(prepare_for_display((average + multiple * std * vector) / peak), cmap="gray", vmin=0, vmax=1)
    for axis, title in zip(axes[0], ["Direction", "Average − 3σ", "Average", "Average + 3σ"], strict=True):
        axis.set_title(title)
    count = len(example.samples)
    caption = (
        f"The leading principal components of this example's {count} samples, and the average shifted along each. "
        f"Pure noise would give each about {1 / (count - 1):.0%}, so a direction near that fraction is uninformative."
    )
    return ReportFigure("Principal directions of the uncertainty", caption, render_png(figure))
