"""A comparison's tables, as Markdown, LaTeX and CSV. Names from the user stay text in each."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rcgan_jax.evaluation.summary import METRIC_FORMATS, VOLUME_METRICS, format_metric, get_half_widths

COLUMN_FORMATS = {
    "cfid": ("CFID", "#.3g"),
    "fid": ("FID", "#.3g"),
    **{key: METRIC_FORMATS[key] for key in ("psnr", "ssim", "lpips", "dists", "apsd", "gain_db", "coverage_90")},
    "coverage_90_object": METRIC_FORMATS["coverage_90_object"],
    "seconds_per_sample": ("Seconds per sample", ".3g"),
    **{key: METRIC_FORMATS[key] for key in VOLUME_METRICS},
}
LATEX_REPLACEMENTS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[*`"},  # \\ would read [ and * as arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
}
Cells = list[list[str]]  # the first row is the header


def _format_cell(row: dict[str, Any], key: str) -> str:
    value = format_metric(row.get(key), spec := COLUMN_FORMATS[key][1])
    return f"{value} ± {format_metric(get_half_widths(row)[key], spec)}" if key in row["intervals"] else value


def format_cells(title: str, rows: Mapping[str, dict[str, Any]]) -> Cells:
    """Format the columns that any of `rows` has, each with the half-width of its entry in the row's "intervals"."""
    keys = [key for key in COLUMN_FORMATS if any(key in row for row in rows.values())]
    header = [title, *(COLUMN_FORMATS[key][0] for key in keys)]
    return [header, *([name, *(_format_cell(row, key) for key in keys)] for name, row in rows.items())]


def _join_lines(text: str) -> str:
    return " ".join(text.split())


def _escape_markdown(text: str) -> str:
    return re.sub(r"[][\\`*<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _join_lines(text))


def format_markdown(cells: Cells, notes: Sequence[str]) -> str:
    header, *body = ([*map(_escape_markdown, line)] for line in cells)
    lines = [f"| {' | '.join(line)} |" for line in (header, ["---", *["---:"] * (len(header) - 1)], *body)]
    return "\n".join([*lines, "", *map(_escape_markdown, notes), ""])


def format_latex(cells: Cells, notes: Sequence[str]) -> str:
    """A `tabular` that needs no package, with the notes as comments."""
    replacements = str.maketrans(LATEX_REPLACEMENTS)
    header, *body = (" & ".join(_join_lines(cell).translate(replacements) for cell in line) + r" \\" for line in cells)
    start, rule = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}", r"\hline"
    comments = (f"% {_join_lines(note)}" for note in notes)
    return "\n".join([*comments, start, rule, header, rule, *body, rule, r"\end{tabular}", ""])


def _escape_formula(value: Any) -> Any:
    """The apostrophe prevents a spreadsheet from evaluating text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def format_csv(columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([columns, *([_escape_formula(r.get(key)) for key in columns] for r in records)])
    return buffer.getvalue()
