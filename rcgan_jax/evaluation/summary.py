"""From per-example scores to the values in metrics.json.

Each value is a function of column totals, so a bootstrap replicate needs only the totals of each subject.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rcgan_jax.metrics.bootstrap import BootstrapEstimate, iterate_resamples
from rcgan_jax.metrics.calibration import COVERAGE_LEVELS, GAIN_SAMPLE_COUNT, compute_ideal_gain_db

SAMPLE_COUNTS = (1, 2, 4, 8, 16, 32)
AVERAGED_METRICS = ("psnr", "ssim", "lpips", "dists")
VOLUME_METRICS = ("fastmri_psnr", "fastmri_ssim", "fastmri_nmse")
MEAN_METRICS = (*AVERAGED_METRICS, "psnr_input", "crps", "gain_average_first_db", "coverage_90", "apsd")
# The title and format specification of each summary metric.
METRIC_FORMATS = {
    "psnr_input": ("Input PSNR", ".2f"),
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "fastmri_psnr": ("fastMRI PSNR", ".2f"),
    "fastmri_ssim": ("fastMRI SSIM", ".4f"),
    "fastmri_nmse": ("fastMRI NMSE", "#.3g"),
    "held_out_db": ("Held-out fit (dB)", ".2f"),
    "gain_db": ("Gain (dB)", ".2f"),
    "coverage_90": ("90% coverage", ".1%"),
    "coverage_90_object": ("In the object", ".1%"),
    "crps": ("CRPS", "#.3g"),
    "apsd": ("APSD", "#.3g"),
    "lpips": ("LPIPS", ".4f"),
    "dists": ("DISTS", ".4f"),
}
REPLICATE_COUNT = 1000
MIN_BIN_FRACTION = 1e-3  # of the pixels
MetricColumns = dict[str, np.ndarray]


def _compute_ratio(numerator: Any, denominator: Any, default: float) -> Any:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), default), where=denominator != 0)


def _compute_pooled_db(totals: MetricColumns, signal_key: str, error_key: str) -> Any:
    return 10 * np.log10(_compute_ratio(totals[signal_key], totals[error_key], 1.0))


def _make_summands(columns: MetricColumns) -> MetricColumns:
    """A volume's metrics are repeated on its slices, so they are weighted to count once."""
    summands = columns | {"count": np.ones(len(columns["group"]))}
    return summands | {name: columns[name] * columns["volume_weight"] for name in VOLUME_METRICS if name in columns}


def _compute_totals(columns: MetricColumns) -> MetricColumns:
    return {name: values.sum(axis=0, dtype=float) for name, values in _make_summands(columns).items()}


def _compute_statistics(totals: MetricColumns) -> MetricColumns:
    """The totals are scalars, or have one entry per replicate."""
    statistics = {}
    if "error_1" in totals:
        statistics["gain_db"] = _compute_pooled_db(totals, "error_1", f"error_{GAIN_SAMPLE_COUNT}")
    if "hidden_error" in totals:
        statistics["held_out_db"] = _compute_pooled_db(totals, "hidden_energy", "hidden_error")
    statistics |= {name: totals[name] / totals["count"] for name in MEAN_METRICS if name in totals}
    statistics |= {name: totals[name] / totals["volume_weight"] for name in VOLUME_METRICS if name in totals}
    if "object" in totals:
        statistics["coverage_90_object"] = _compute_ratio(totals["covered_object"], totals["object"], np.nan)
    return statistics


def _compute_average_statistics(totals: MetricColumns) -> MetricColumns:
    keys = (f"{name}_{p}" for name in AVERAGED_METRICS for p in SAMPLE_COUNTS)
    return {key: totals[key] / totals["count"] for key in keys if key in totals}


def bootstrap_metrics(columns: MetricColumns) -> dict[str, BootstrapEstimate]:
    """Resample `columns["subject"]`. The result is empty for one subject."""
    subjects, indices = np.unique(columns["subject"], return_inverse=True)
    if len(subjects) < 2:
        return {}
    summands = {name: values for name, values in _make_summands(columns).items() if values.ndim == 1}
    subject_totals = np.stack([np.bincount(indices, values) for values in summands.values()])
    resampled = np.stack([subject_totals @ counts for counts in iterate_resamples(len(subjects), REPLICATE_COUNT)], 1)
    values, replicates = (
        _compute_statistics(totals) | _compute_average_statistics(totals)
        for totals in (_compute_totals(columns), dict(zip(summands, resampled, strict=True)))
    )
    defined_keys = (key for key, value in values.items() if np.isfinite(value))
    return {key: BootstrapEstimate(float(values[key]), replicates[key], len(subjects)) for key in defined_keys}


def _compute_summary_metrics(columns: MetricColumns) -> dict[str, Any]:
    statistics = _compute_statistics(_compute_totals(columns))
    summary: dict[str, Any] = {"examples": len(columns["group"])} | {k: float(v) for k, v in statistics.items()}
    return summary | ({"coverage_90_object": None} if "object" in columns and not columns["object"].any() else {})


def _summarise_average(totals: MetricColumns, estimates: dict[str, BootstrapEstimate], p: int) -> dict[str, Any]:
    row: dict[str, Any] = {"samples": p, "gain_db": float(_compute_pooled_db(totals, "error_1", f"error_{p}"))}
    row["ideal_gain_db"] = compute_ideal_gain_db(p)
    means = _compute_average_statistics(totals)
    for name in AVERAGED_METRICS:
        if (key := f"{name}_{p}") in means:
            standard_error = estimates[key].compute_standard_error() if key in estimates else None
            row |= {name: float(means[key]), f"{name}_standard_error": standard_error}
    return row


def _summarise_calibration(totals: MetricColumns) -> dict[str, Any]:
    pixel_fractions, variances, squared_errors = totals["std_bins"] / totals["count"]
    is_populated = pixel_fractions >= MIN_BIN_FRACTION
    curves = {
        "nominal": np.array(COVERAGE_LEVELS),
        "observed": totals["coverage_curve"] / totals["count"],
        "observed_object": totals["object_coverage_curve"] / totals["object"] if totals["object"] else np.empty(0),
        "std": np.sqrt(variances[is_populated] / pixel_fractions[is_populated]),
        "rmse": np.sqrt(squared_errors[is_populated] / pixel_fractions[is_populated]),
        "pixel_fraction": pixel_fractions[is_populated],
    }
    return {name: values.tolist() for name, values in curves.items()}


def summarise_metrics(
    columns: MetricColumns, groups: Sequence[str], estimates: dict[str, BootstrapEstimate]
) -> dict[str, Any]:
    summary: dict[str, Any] = _compute_summary_metrics(columns) | {"groups": {}}
    for group in np.unique(columns["group"]):
        group_columns = {name: values[columns["group"] == group] for name, values in columns.items()}
        summary["groups"][groups[group]] = _compute_summary_metrics(group_columns)
    if "coverage_90" in summary:
        totals = _compute_totals(columns)
        summary["averages"] = [_summarise_average(totals, estimates, p) for p in SAMPLE_COUNTS]
        summary["calibration"] = _summarise_calibration(totals)
    summary["subjects"] = len(np.unique(columns["subject"])) if "file" in columns else None
    keys = (*summary, "cfid", "fid")
    return summary | {"intervals": {key: estimates[key].compute_interval() for key in keys if key in estimates}}


def get_table_columns(summary: dict[str, Any]) -> dict[str, tuple[str, str]]:
    return {name: style for name, style in METRIC_FORMATS.items() if name in summary}


def get_table_rows(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """All examples, the half-widths of their intervals, and each group."""
    half_widths = {"± (95%)": get_half_widths(summary)} if summary["intervals"] else {}
    return {"all": summary, **half_widths, **(summary["groups"] if len(summary["groups"]) > 1 else {})}


def get_half_widths(summary: dict[str, Any]) -> dict[str, float]:
    return {key: (high - low) / 2 for key, (low, high) in summary["intervals"].items()}


def describe_intervals(summary: dict[str, Any]) -> str:
    if not summary["intervals"]:
        return f"Confidence intervals need at least two {'subjects' if summary['subjects'] else 'examples'}."
    units = f"{summary['subjects']} subjects" if summary["subjects"] else "the examples, as if they were independent"
    return f"± gives the 95% confidence interval, from a bootstrap over {units}."


def format_metric(value: float | None, spec: str) -> str:
    return "–" if value is None else format(value, spec).removesuffix(".")
