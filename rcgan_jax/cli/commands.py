"""The commands. Each imports only what it needs."""

import json
import logging
import os
import signal
from argparse import Namespace
from functools import partial
from typing import Any

import jax
import platformdirs
from etils import epath

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.runtime import devices, distributed, filesystem
from rcgan_jax.runtime.cache_eviction import evict_files

MAX_COMPILATION_CACHE_BYTES = 2**32
DEMO_SCAN_COUNTS = {"multicoil_train": 40, "multicoil_val": 12, "multicoil_holdout": 16}
SCORING_OPTIONS = ("data", "truth", "acceleration", "axes", "features", "weights_dir")
PERCEPTUAL_METRICS = ("lpips", "dists")


def run_command(args: Namespace) -> None:
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        directory = platformdirs.user_cache_path("rcgan_jax") / "compiled"
        # JAX's own bound locks the directory for every read, and fails on entries that were written without it.
        evict_files(directory.glob("*-cache"), MAX_COMPILATION_CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "coordinator" in args:
        distributed.connect_hosts(args.coordinator, args.num_processes, args.process_id)
        if args.require_accelerator:
            distributed.run_on_every_host(devices.check_accelerator)
    commands = {
        "demo": run_demo,
        "simulate": run_simulate,
        "train": run_train,
        "sample": run_sample,
        "evaluate": run_evaluate,
        "compare": run_compare,
        "export": run_export,
        "import-torch": run_import_torch,
    }
    commands[args.command](args)


def run_demo(args: Namespace) -> None:
    from rcgan_jax.data.phantoms import write_phantoms
    from rcgan_jax.evaluation.report import OVERVIEW_FILE

    phantoms = args.workdir / "phantoms"
    paths = {"data.path": str(phantoms), "data.cache_dir": str(args.workdir / "cache")}
    config = rcgan_jax.get_config("demo", paths | args.overrides)
    data = config.data
    write_phantoms(phantoms, DEMO_SCAN_COUNTS, slice_count=8, coil_count=data.virtual_coils, size=data.size)
    rcgan_jax.train(config, args.workdir, report=False)
    run = filesystem.parse_path(args.workdir)
    _report_metrics(rcgan_jax.evaluate(run), run, run / runs.METRICS_FILE)
    print(f"Figure: {args.workdir / OVERVIEW_FILE}")


def run_simulate(args: Namespace) -> None:
    from rcgan_jax.data.phantoms import write_example_scan

    write_example_scan(args.out, args.seed)
    print(f"Wrote {args.out}")


def run_train(args: Namespace) -> None:
    from rcgan_jax.evaluation.summary import METRIC_FORMATS

    rcgan_jax.train(rcgan_jax.get_config(args.config, args.overrides), args.workdir)
    if not distributed.is_first_host():
        return
    best = runs.read_checkpoint_metadata(args.workdir)
    if best["gain_db"] is None:
        title = METRIC_FORMATS[best["criterion"]][0] if best["criterion"] in METRIC_FORMATS else "CFID"
        print(f"The weights are those of step {best['step']}. In validation, {title} was {best['score']:.2f}.")
    else:
        status = "calibrated" if best["calibrated"] else "NOT calibrated"
        gain = f"a validation gain of {best['gain_db']:.2f} dB"
        print(f"The sampler is that of step {best['step']}: {status}, with {gain}.")
    print(f"Report: {filesystem.parse_path(args.workdir) / runs.REPORT_FILE}")


def run_sample(args: Namespace) -> None:
    options = _get_options(args, "num_samples", "seed", "mask", "acceleration", "axes", "adapt_steps", "overrides")
    options |= {"output_format": args.format, "with_complex": args.complex, "float32": args.float32}
    output_paths = rcgan_jax.sample(args.run, args.input, args.out, **options)
    print(*(f"Wrote {path}" for path in output_paths), sep="\n")


def _get_options(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the arguments `names` and the loaded --config, as keyword arguments of a library function."""
    config = rcgan_jax.get_config(args.config) if args.config else None
    return {name: getattr(args, name) for name in names} | {"config": config}


def run_export(args: Namespace) -> None:
    if args.shape and not args.stablehlo:
        raise InputError("--shape does not apply to an export without --stablehlo")
    rcgan_jax.export(args.run, args.out, **_get_options(args, "stablehlo", "num_samples", "shape"))
    print(f"Wrote {args.out}")


def run_import_torch(args: Namespace) -> None:
    from rcgan_jax.exporting import torch_import

    torch_import.import_torch_checkpoint(args.checkpoint, args.out)
    print(f"Wrote {args.out}")


def run_evaluate(args: Namespace) -> None:
    from rcgan_jax.evaluation.run import get_results_directory

    devices.log_devices()
    if args.coordinator:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # JAX defers it until a checkpoint, and none is saved here
    directory = distributed.run_on_every_host(lambda: get_results_directory(args.run))
    out = filesystem.parse_path(args.out or directory)
    if not args.out or args.out.endswith("/") or out.is_dir():
        out /= runs.METRICS_FILE
    distributed.run_on_first_host(lambda: _check_metrics_path(out))
    options = _get_options(args, *SCORING_OPTIONS, "adapt_steps", "overrides")
    summary = rcgan_jax.evaluate(args.run, perceptual=PERCEPTUAL_METRICS if args.perceptual else (), **options)
    if distributed.is_first_host():
        _report_metrics(summary, directory, out)


def run_compare(args: Namespace) -> None:
    from rcgan_jax.evaluation.comparison_files import MARKDOWN_FILE

    for handler in logging.getLogger("rcgan_jax").handlers:
        handler.addFilter(partial(_is_new_message, set()))  # every row reads the data, and repeats its warnings
    metrics = {"features": "", "perceptual": ()} if args.quick else {"perceptual": PERCEPTUAL_METRICS}
    options = _get_options(args, *SCORING_OPTIONS, "reconstructions", "validation")
    rcgan_jax.compare(args.runs, out=args.out, **options | metrics)
    print((filesystem.parse_path(args.out) / MARKDOWN_FILE).read_text(), f"Wrote {args.out}", sep="\n")


def _is_new_message(messages: set[str], record: logging.LogRecord) -> bool:
    is_new = record.getMessage() not in messages
    messages.add(record.getMessage())
    return is_new


def _check_metrics_path(path: epath.Path) -> None:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".html", ".png"):
        raise InputError(f"{path}: the metrics are JSON; `compare` writes a table and a figure")
    if not path.exists():
        return
    if not path.is_dir():
        with path.open("rb") as file:
            if b'{\n "split"'.startswith(file.read(10)):
                return
    raise filesystem.make_overwrite_error(path)


def _report_metrics(summary: dict[str, Any], run: epath.Path, out: epath.Path) -> None:
    from rcgan_jax.evaluation.summary import describe_intervals, format_metric, get_table_columns, get_table_rows

    filesystem.write_text(out, json.dumps(summary, indent=1) + "\n")
    print(f"{summary['examples']} example{'s' * (summary['examples'] > 1)} from {summary['split']}")
    columns = {key: (title, spec, max(len(title), 7) + 2) for key, (title, spec) in get_table_columns(summary).items()}
    print(" " * 12 + "".join(title.rjust(width) for title, _, width in columns.values()))
    for label, row in get_table_rows(summary).items():
        cells = (format_metric(row.get(key), spec).rjust(width) for key, (_, spec, width) in columns.items())
        print(f"{label:12}", *cells, sep="")
    print(describe_intervals(summary))
    if "gain_db" in summary:
        print("PSNR is of the 32-sample average. A true sampler's gain is 2.50 dB.")
    if frechet := summary.get("frechet"):
        reduced = ", reduced to {dimensions} principal components" if frechet["reduced"] else ""
        print(("CFID {cfid:.3g}, FID {fid:.3g} ({features}, n = {n}, P = {P}" + reduced + ")").format(**frechet))
        if "cfid" in (intervals := summary["intervals"]):
            print(
                "95% intervals: CFID {:.3g} to {:.3g}, FID {:.3g} to {:.3g}".format(
                    *intervals["cfid"], *intervals["fid"]
                )
            )
    if "w2_cov" in summary:
        print("W2 to the true posterior: mean part {w2_mean:.3g}, covariance part {w2_cov:.3g}".format(**summary))
    print(f"Metrics: {out}\nReport: {run / runs.REPORT_FILE}")
