"""The report's figures, as PNG bytes."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.ndimage import uniform_filter

from rcgan_jax.evaluation.report_figure import render_png
from rcgan_jax.evaluation.scoring import EvaluationImages
from rcgan_jax.evaluation.summary import SAMPLE_COUNTS
from rcgan_jax.metrics.calibration import STD_BIN_EDGES, compute_ideal_gain_db

ERROR_LABEL = "fraction of the peak"


def convert_to_grey(image: np.ndarray) -> np.ndarray:
    return image.mean(axis=-1) if image.ndim == 3 else image


def prepare_for_display(image: np.ndarray) -> np.ndarray:
    """Colour stays colour; any other number of channels becomes grey."""
    return image.clip(0, 1) if image.shape[2:] == (3,) else convert_to_grey(image)


def plot_posterior_overview(example: EvaluationImages) -> bytes:
    """Plot the paper's figure, a zoom on the region of highest standard deviation, and residuals from the average."""
    truth, input_image, samples = example
    average, std = samples.mean(axis=0), convert_to_grey(samples.std(axis=0, ddof=1))
    error = convert_to_grey(np.abs(average - truth))
    image_style = {"cmap": "gray", "vmin": min(truth.min(), 0), "vmax": truth.max()}
    limit = max(np.percentile(error, 99.5), std.max(), 1e-12)
    error_style = {"cmap": "magma", "vmin": 0, "vmax": limit}
    panels = {
        "Truth": (truth, image_style),
        "Input": (input_image, image_style),
        "Sample 1": (samples[0], image_style),
        "Sample 2": (samples[1], image_style),
        f"Average of {len(samples)}": (average, image_style),
        "Standard deviation": (std, error_style),
        "|Error| of the average": (error, error_style),
    }
    side = max(min(std.shape) // 3, 1)
    local_std = uniform_filter(std, side, mode="constant")
    peak_position = np.array(np.unravel_index(local_std.argmax(), local_std.shape))
    top, left = np.clip(peak_position - side // 2, 0, np.array(local_std.shape) - side)
    figure = Figure((14.5, 6.5), layout="constrained")
    axes = figure.subplots(3, len(panels), subplot_kw={"xticks": [], "yticks": []})
    for column, (title, (image, style)) in enumerate(panels.items()):
        image = prepare_for_display(image)
        axes[0, column].imshow(image, **style)
        axes[0, column].set_title(title)
        mappable = axes[1, column].imshow(image[top : top + side, left : left + side], **style)
    figure.colorbar(mappable, ax=axes[:2, -1], label=ERROR_LABEL)
    axes[0, 0].add_patch(Rectangle((left - 0.5, top - 0.5), side, side, fill=False, edgecolor="gold"))
    axes[1, 0].set_ylabel("Zoom")
    differences = {"Truth − average": truth} | {f"Sample {i + 1} − average": samples[i] for i in range(len(panels) - 1)}
    for axis, (title, image) in zip(axes[2], differences.items(), strict=True):
        mappable = axis.imshow(convert_to_grey(image - average), cmap="RdBu_r", vmin=-limit, vmax=limit)
        axis.set_title(title)
    figure.colorbar(mappable, ax=axes[2, -1])
    return render_png(figure)


def plot_estimate_overview(example: EvaluationImages) -> bytes:
    """Plot the truth, input, estimate and error of a point-estimate method."""
    truth, input_image, (estimate,) = example
    reference = estimate if truth is None else truth
    panels = {"Truth": truth, "Input": input_image, "Estimate": estimate}
    panels = {title: prepare_for_display(image) for title, image in panels.items() if image is not None}
    figure = Figure((14.5, 4), layout="constrained")
    *axes, last = figure.subplots(1, len(panels) + 1, subplot_kw={"xticks": [], "yticks": []})
    for axis, (title, image) in zip(axes, panels.items(), strict=True):
        axis.imshow(image, cmap="gray", vmin=min(reference.min(), 0), vmax=reference.max())
        axis.set_title(title)
    title, other = ("|Estimate − input|", input_image) if truth is None else ("|Error|", truth)
    figure.colorbar(last.imshow(convert_to_grey(np.abs(estimate - other)), cmap="magma", vmin=0), label=ERROR_LABEL)
    last.set_title(title)
    return render_png(figure)


def plot_comparison(examples: dict[str, EvaluationImages]) -> bytes:
    """Plot one example per method: the estimate, its error and, for samplers, a sample and the standard deviation."""
    truth = np.atleast_2d(next(iter(examples.values())).truth)
    stacks = {name: example.samples.reshape(-1, *truth.shape) for name, example in examples.items()}
    errors = {name: convert_to_grey(np.abs(samples.mean(axis=0) - truth)) for name, samples in stacks.items()}
    image_style = {"cmap": "gray", "vmin": min(truth.min(), 0), "vmax": truth.max()}
    limit = np.median([np.percentile(error, 99.5) for error in errors.values()]) or 1
    error_style = {"cmap": "magma", "vmin": 0, "vmax": limit}
    labels = ["Estimate", "|Error|"] + ["One sample", "Standard deviation"] * any(len(s) > 1 for s in stacks.values())
    figure = Figure((2.4 * len(stacks) + 3.4, 2.4 * len(labels)), layout="constrained")
    axes = figure.subplots(len(labels), len(stacks) + 1, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    axes[0, 0].imshow(prepare_for_display(truth), **image_style)
    for column, (name, samples) in zip(axes.T[1:], stacks.items(), strict=True):
        column[0].imshow(prepare_for_display(samples.mean(axis=0)), **image_style)
        mappable = column[1].imshow(errors[name], **error_style)
        if len(samples) > 1:
            column[2].imshow(prepare_for_display(samples[0]), **image_style)
            column[3].imshow(convert_to_grey(samples.std(axis=0, ddof=1)), **error_style)
    for axis, title in zip(axes[0], ["Truth", *stacks], strict=True):
        axis.set_title(title, parse_math=False)
    for axis, label in zip(axes[:, 0], labels, strict=True):
        axis.set_ylabel(label)
    figure.colorbar(mappable, ax=axes[:, -1], label=ERROR_LABEL, aspect=40)
    return render_png(figure)


def plot_training_curves(history: list[dict[str, Any]]) -> bytes:
    """Plot the training loss and the validation score of a point-estimate method."""
    figure = Figure((14.5, 3.4), layout="constrained")
    titles = {
        "train/loss": "Training loss",
        "validation/psnr": "Validation PSNR (dB)",
        "validation/held_out_db": "Fit to held-out measurements (dB)",
    }
    series = {title: [(r["step"], r[key]) for r in history if key in r] for key, title in titles.items()}
    curves = {title: points for title, points in series.items() if points}
    for axis, (title, points) in zip(figure.subplots(1, 2), curves.items(), strict=False):
        axis.plot(*zip(*points, strict=True), ".-")
        axis.set(title=title, xlabel="step", yscale="log" if "loss" in title else "linear")
    return render_png(figure)


def plot_reliability(calibration: dict[str, list[float]]) -> bytes:
    """Plot observed against nominal coverage, and the error of the average against the standard deviation."""
    figure = Figure((9.5, 4.2), layout="constrained")
    coverage_axis, error_axis = figure.subplots(1, 2)
    coverage_axis.plot([0, 1], [0, 1], "k--", label="true sampler")
    for key, label in (("observed", "all pixels"), ("observed_object", "in the object")):
        if calibration[key]:
            coverage_axis.plot(calibration["nominal"], calibration[key], "o-", label=label)
    coverage_axis.set(title="Coverage of central intervals", xlabel="nominal", ylabel="observed")
    std = np.array(calibration["std"])
    # The average of P samples adds 1/P of the posterior variance to the error.
    error_axis.plot(std, std * np.sqrt(1 + 1 / SAMPLE_COUNTS[-1]), "k--", label="true sampler")
    error_axis.plot(std, calibration["rmse"], "o-", label="this sampler")
    error_axis.set(title="Error against standard deviation", xlabel="standard deviation", ylabel="RMS error")
    for set_scale in (error_axis.set_xscale, error_axis.set_yscale):
        set_scale("symlog", linthresh=STD_BIN_EDGES[0])  # measured pixels have no variance
    for axis in (coverage_axis, error_axis):
        axis.legend()
    return render_png(figure)


def plot_calibration_curves(averages: list[dict[str, Any]], history: list[dict[str, Any]]) -> bytes:
    """Plot the measured and ideal averaging gain, and the validation history."""
    figure = Figure((14.5, 3.4), layout="constrained")
    by_count, *by_step = figure.subplots(1, 4)
    counts = [row["samples"] for row in averages]
    by_count.plot(counts, [row["ideal_gain_db"] for row in averages], "k--", label="true sampler: 2P/(P+1)")
    by_count.plot(counts, [row["gain_db"] for row in averages], "o-", label="this sampler")
    by_count.set(title="Gain of averaging P samples (dB)", xlabel="P", xscale="log")
    by_count.set_xticks(counts, map(str, counts))
    by_count.minorticks_off()
    by_count.legend()
    validations = [record for record in history if "validation/psnr" in record]
    steps = [record["step"] for record in validations]
    has_std_scale = any("validation/spread" in record for record in validations)
    tuned_titles = {"spread": "Standard deviation scale"} if has_std_scale else {"sd_weight/": "SD weight c"}
    titles = {"psnr": "Validation PSNR (dB)", "gain_db/": "Validation gain at P = 8 (dB)"} | tuned_titles
    for axis, (key, title) in zip(by_step, titles.items(), strict=True):
        axis.set(title=title, xlabel="step")
        for name in validations[-1] if validations else ():
            if name == f"validation/{key}" or (key.endswith("/") and name.startswith(f"validation/{key}")):
                axis.plot(steps, [record[name] for record in validations], ".-", label=name.split("/")[-1])
        if len(axis.lines) > 1:
            axis.legend()
        axis.set_visible(bool(axis.lines))
    by_step[1].axhline(compute_ideal_gain_db(), color="k", linestyle="--")
    return render_png(figure)
