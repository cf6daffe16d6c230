"""The files of a comparison."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from etils import epath

from rcgan_jax.evaluation import figures, tables
from rcgan_jax.evaluation.scoring import EvaluationResult
from rcgan_jax.evaluation.summary import AVERAGED_METRICS, SAMPLE_COUNTS, VOLUME_METRICS, describe_intervals
from rcgan_jax.evaluation.tables import COLUMN_FORMATS
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.filesystem import PathLike

CREATOR = "rcgan-jax compare"
JSON_FILE, MARKDOWN_FILE, CSV_FILE, FIGURE_FILE = "comparison.json", "table.md", "table.csv", "figure.png"
LATEX_FILE, DIFFERENCES_FILE, VOLUMES_FILE, SLICES_FILE = "table.tex", "differences.csv", "volumes.csv", "slices.csv"
BASE_FILES = [JSON_FILE, MARKDOWN_FILE, CSV_FILE, FIGURE_FILE]  # of a comparison.json without the key "files"
OUTPUT_FILES = [*BASE_FILES, LATEX_FILE, DIFFERENCES_FILE, VOLUMES_FILE, SLICES_FILE]

TABLE_COLUMNS = ["method", *COLUMN_FORMATS]
TABLE_COLUMNS += [f"{key}_{end}" for key in COLUMN_FORMATS if key != "seconds_per_sample" for end in ("low", "high")]
DIFFERENCE_COLUMNS = ["method", "reference", "metric", "difference", "low", "high", "sign_agreement"]
VOLUME_COLUMNS = ["method", "file", "subject", "mask_set", *VOLUME_METRICS]
SLICE_COLUMNS = ["method", "file", "subject", "mask_set", "slice", *AVERAGED_METRICS, "crps", "apsd", "coverage_90"]


def check_comparison_directory(out: PathLike) -> epath.Path:
    """Return the directory `out`, unless it has an output's name that its comparison.json does not list."""
    directory = filesystem.check_output_directory(out, set(OUTPUT_FILES), _is_comparison)
    if _is_comparison(directory):
        header = (directory / JSON_FILE).read_bytes().partition(b'"split"')[0]  # "creator" and "files"
        for name in OUTPUT_FILES:
            if name not in BASE_FILES and f'"{name}"'.encode() not in header and (directory / name).exists():
                raise filesystem.make_overwrite_error(directory / name)
    return directory


def _is_comparison(directory: epath.Path) -> bool:
    return (directory / JSON_FILE).is_file() and CREATOR.encode() in (directory / JSON_FILE).read_bytes()[:64]


def _iterate_differences(results: dict[str, EvaluationResult]) -> Iterator[dict[str, Any]]:
    for (name, result), (reference_name, reference) in itertools.permutations(results.items(), 2):
        for key in COLUMN_FORMATS:
            if key in result.estimates and key in reference.estimates:
                estimate = result.estimates[key] - reference.estimates[key]
                values = estimate.value, *estimate.compute_interval(), estimate.compute_sign_agreement()
                yield dict(zip(DIFFERENCE_COLUMNS, (name, reference_name, key, *values), strict=True))


def _iterate_slices(results: dict[str, EvaluationResult], file_names: Sequence[str]) -> Iterator[dict[str, Any]]:
    for name, result in results.items():
        for index in range(result.summary["examples"]):
            record = {key: values[index] for key, values in result.columns.items()}
            yield (
                {"slice": index} | record | {"method": name, "file": file_names[record["file"]] if file_names else None}
            )


def _flatten_intervals(name: str, row: dict[str, Any]) -> dict[str, Any]:
    intervals = row["intervals"].items()
    ends = {f"{key}_{end}": value for key, pair in intervals for end, value in zip(("low", "high"), pair, strict=True)}
    return row | ends | {"method": name}


def _make_notes(document: dict[str, Any], rows: dict[str, dict[str, Any]]) -> list[str]:
    first = next(iter(rows.values()))
    notes = [
        f"{first['examples']} example{'s' * (first['examples'] > 1)} from {document['split']}.",
        describe_intervals(first),
        f"A sampler's image metrics are those of its {SAMPLE_COUNTS[-1]}-sample average; "
        "a true sampler's gain is 2.50 dB.",
        f"Times are for one example on {jax.devices()[0].device_kind}, after compiling.",
    ]
    if "fastmri_psnr" in first:
        notes.append("PSNR and SSIM are means over slices, and fastMRI's metrics are means over volumes.")
    if "frechet" in first:
        notes.append("CFID and FID are on {n} {features} feature vectors, of dimension {dimensions}.".format(**first))
        if first["reduced"] and first["features"] == "vgg16":
            notes.append("For so few examples, --features vgg16_patches gives more feature vectors and dimensions.")
    for reason, keys in itertools.groupby(document["unavailable"], document["unavailable"].get):
        notes.append(f"No {', '.join(COLUMN_FORMATS[key][0] for key in keys)}: {reason}")
    for name, row in rows.items():
        if settings := row.get("regularisation"):
            notes.append(f"{name}: weight {', '.join(map(str, settings['weights']))}, {settings['selection']}.")
        notes += [f"{name}: {text}" for text in row.get("warnings", ())]
    return notes + document["warnings"]


def _format_difference_table(differences: list[dict[str, Any]], reference: str) -> str:
    rows: dict[str, dict[str, Any]] = {}
    for record in differences:
        if record["reference"] == reference:
            row = rows.setdefault(record["method"], {"intervals": {}})
            row[record["metric"]] = record["difference"]
            row["intervals"][record["metric"]] = record["low"], record["high"]
    notes = ["The differences are paired: each resample scores both methods on the same examples."]
    return "\n" + tables.format_markdown(tables.format_cells(f"Minus {reference}", rows), notes) if rows else ""


def write_comparison(
    out: PathLike, document: dict[str, Any], results: dict[str, EvaluationResult], reference: str, file_names: list[str]
) -> None:
    """Write `document` with the paired differences, and its tables. Only two CSV files hold the `file_names`."""
    empty_cells, differences = dict.fromkeys(document["unavailable"]), list(_iterate_differences(results))
    rows = {name: empty_cells | row | row.get("frechet", {}) for name, row in document["rows"].items()}
    cells, notes = tables.format_cells("Method", rows), _make_notes(document, rows)
    document = {"creator": CREATOR, "files": OUTPUT_FILES, **document, "differences": differences}
    volumes = (record for record in _iterate_slices(results, file_names) if file_names and not record["slice"])
    texts = {
        JSON_FILE: json.dumps(document, indent=1) + "\n",
        MARKDOWN_FILE: tables.format_markdown(cells, notes) + _format_difference_table(differences, reference),
        LATEX_FILE: tables.format_latex(cells, notes),
        CSV_FILE: tables.format_csv(TABLE_COLUMNS, itertools.starmap(_flatten_intervals, rows.items())),
        DIFFERENCES_FILE: tables.format_csv(DIFFERENCE_COLUMNS, differences),
        VOLUMES_FILE: tables.format_csv(VOLUME_COLUMNS, volumes),
        SLICES_FILE: tables.format_csv(SLICE_COLUMNS, _iterate_slices(results, file_names)),
    }
    contents = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    contents[FIGURE_FILE] = figures.plot_comparison({name: result.example for name, result in results.items()})
    filesystem.write_files(check_comparison_directory(out), contents)
