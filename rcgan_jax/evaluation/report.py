"""report.html: one file with no script and no external resource."""

import base64
from collections.abc import Sequence

import jinja2
from etils import epath

from rcgan_jax.evaluation import figures, supn_figures
from rcgan_jax.evaluation.directions import plot_principal_directions
from rcgan_jax.evaluation.scoring import EvaluationResult
from rcgan_jax.evaluation.summary import (
    AVERAGED_METRICS,
    describe_intervals,
    format_metric,
    get_table_columns,
    get_table_rows,
)
from rcgan_jax.io import runs
from rcgan_jax.metrics.perceptual import PERCEPTUAL_LABELS
from rcgan_jax.runtime import distributed, filesystem
from rcgan_jax.sampling.sampler import Sampler

OVERVIEW_FILE = "overview.png"
TRAINING_REPORT_FILE = "training_report.html"
TRAINING_SPLIT_LABEL = "validation split, used for calibration"
REPORT_MARKER = " · rcgan-jax</title>".encode()


def _read_report(path: epath.Path) -> bytes:
    """Return the generated report at `path`, or nothing if it is absent. Any other file is an error."""
    page = path.read_bytes() if path.exists() and not path.is_dir() else b""
    if path.exists() and REPORT_MARKER not in page:
        raise filesystem.make_overwrite_error(path)
    return page


def check_report_directory(out: epath.Path) -> None:
    """Raise if a report in `out` would replace a user's file. A generated overview is embedded in its report."""
    page, overview = _read_report(out / runs.REPORT_FILE), out / OVERVIEW_FILE
    _read_report(out / TRAINING_REPORT_FILE)
    if overview.exists() and (overview.is_dir() or b'base64,%b"' % base64.b64encode(overview.read_bytes()) not in page):
        raise filesystem.make_overwrite_error(overview)


def write_report(
    run: epath.Path, out: epath.Path, sampler: Sampler, result: EvaluationResult, split: str, warnings: Sequence[str]
) -> None:
    """Write report.html to the directory `out` and, if the examples are images, overview.png. All hosts call it."""
    distributed.run_on_first_host(
        lambda: _write_files(out, split, *_render_report(run, out, sampler, result, split, warnings))
    )


def _write_files(out: epath.Path, split: str, page: str, overview: bytes | None) -> None:
    check_report_directory(out)
    previous_page = _read_report(out / runs.REPORT_FILE)
    if split != TRAINING_SPLIT_LABEL and f" examples from {TRAINING_SPLIT_LABEL}.".encode() in previous_page:
        filesystem.write_bytes(out / TRAINING_REPORT_FILE, previous_page)
    filesystem.write_files(out, {runs.REPORT_FILE: page.encode(), OVERVIEW_FILE: overview})


def _render_report(
    run: epath.Path, out: epath.Path, sampler: Sampler, result: EvaluationResult, split: str, warnings: Sequence[str]
) -> tuple[str, bytes | None]:
    history, summary, extra_figures = runs.read_history(run), result.summary, []
    if sampler.draws_samples:
        pngs = {"curves": figures.plot_calibration_curves(summary["averages"], history)}
        pngs["reliability"] = figures.plot_reliability(summary["calibration"])
    else:
        pngs = {"curves": figures.plot_training_curves(history)}
    if result.example.input.ndim > 1:
        plot_overview = figures.plot_posterior_overview if sampler.draws_samples else figures.plot_estimate_overview
        pngs["overview"] = plot_overview(result.example)
        extra_figures += [plot_principal_directions(result.example)] if sampler.draws_samples else []
    if sampler.generator.has_explicit_posterior:
        extra_figures += supn_figures.plot_explicit_posterior(sampler, result.batch)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("rcgan_jax.evaluation", "."), autoescape=True)
    environment.filters["format_metric"] = format_metric
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    page = environment.get_template("report.html.j2").render(
        name=filesystem.resolve_path(out).name,
        split=split,
        warnings=warnings,
        summary=summary,
        columns=get_table_columns(summary),
        rows=get_table_rows(summary),
        interval_note=describe_intervals(summary),
        checkpoint=runs.read_checkpoint_metadata(run),
        averaged={n: PERCEPTUAL_LABELS.get(n, n.upper()) for n in AVERAGED_METRICS if n in summary},
        pngs=pngs,
        extra_figures=extra_figures,
    )
    return page, pngs.get("overview")
