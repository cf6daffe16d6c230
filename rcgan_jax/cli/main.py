"""Arguments and error messages. Nothing heavy is imported until they are parsed."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rcgan_jax.cli.process import tune_for_cpu, tune_garbage_collector
from rcgan_jax.errors import InputError, list_io_errors

OUTPUT_FORMATS = ("h5", "nii", "nii.gz", "npy", "png")
FEATURE_NETWORKS = ("vgg16", "vgg16_patches", "inception_v3")
RUN_HELP = "a run directory, an export, or a Hugging Face repository as hf://OWNER/NAME"
INPUT_HELP = "a scan (.h5, .mrd, .cfl, .npy, .npz, .mat), an image, or a directory of them"
ACCELERATION_HELP = "at which to undersample fully sampled scans: a number, or a protocol such as fastmri_random_4"
DEFAULT_HELP = " (default: %(default)s)"
OVERRIDE_PREFIX = "--config."
OVERRIDE_HELP = "Any setting can follow as --config.KEY=VALUE, such as --config.train.steps=500."
INFERENCE_OVERRIDE_HELP = "Settings that the weights do not depend on can follow, such as --config.operator.ratio=0.4."


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _parse_acceleration(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # a protocol name, which is validated where masks are sampled


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # slow, so only --version reads the metadata

        print(parser.prog, version("rcgan-jax"))
        parser.exit()


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("rcgan-jax", description="Fast, calibrated posterior sampling for imaging.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    demo = add_command("demo", "Train on simulated phantoms, then evaluate and plot the result.", OVERRIDE_HELP)
    demo.add_argument("--workdir", type=_parse_path, default="runs/demo", help="the run directory" + DEFAULT_HELP)

    simulate = add_command("simulate", "Write a simulated, fully sampled scan of a phantom, to try `sample` on.")
    simulate.add_argument("--out", type=_parse_path, required=True, help="a .h5 file")
    simulate.add_argument("--seed", type=int, default=0)

    train = add_command("train", "Train a sampler. Repeat the command to resume.", OVERRIDE_HELP)
    train.add_argument("--config", required=True, help="a named config, such as mri_tiny, or a .py file")
    train.add_argument("--workdir", required=True, help="the run directory, which may be in a bucket")

    sample = add_command("sample", "Draw posterior samples for scans or images.", INFERENCE_OVERRIDE_HELP)
    sample.add_argument("run", help=RUN_HELP)
    sample.add_argument("input", type=_parse_path, help=INPUT_HELP)
    sample.add_argument("--out", required=True, help="a .h5, .nii, .nii.gz, .npy or .png file, or a directory/")
    sample.add_argument("--format", choices=OUTPUT_FORMATS, help="of the files in an output directory (default: h5)")
    sample.add_argument("--num-samples", type=int, default=32, help="per slice" + DEFAULT_HELP)
    sample.add_argument("--seed", type=int, default=0)
    sample.add_argument("--complex", action="store_true", help="also store SENSE-combined complex samples")
    sample.add_argument("--float32", action="store_true", help="on an accelerator too, so that results match a CPU's")
    sample.add_argument("--mask", type=_parse_path, help="for inpainting: an image, white where pixels are missing")

    evaluate = add_command("evaluate", "Score quality and calibration, and write report.html.", INFERENCE_OVERRIDE_HELP)
    evaluate.add_argument("run", help=RUN_HELP)
    evaluate.add_argument("--data", type=_parse_path, help="scans to score (default: the run's held-out split)")
    evaluate.add_argument("--out", help="default: metrics.json in the run")
    evaluate.add_argument("--features", choices=FEATURE_NETWORKS, default="", help="add CFID and FID")
    evaluate.add_argument("--perceptual", action="store_true", help="add LPIPS and DISTS")

    compare = add_command("compare", "Score several runs on the same data and masks, as one table and one figure.")
    compare.add_argument("runs", nargs="+", metavar="run", help=RUN_HELP + "; the first defines the masks")
    compare.add_argument("--data", type=_parse_path, required=True, help="the scans or images to score")
    compare.add_argument("--features", choices=FEATURE_NETWORKS, default=FEATURE_NETWORKS[0], help="of CFID and FID")
    compare.add_argument("--quick", action="store_true", help="omit CFID, FID, LPIPS and DISTS")
    compare.add_argument("--reconstructions", action="append", default=[], metavar="DIR", help="another tool's images")
    compare.add_argument("--validation", metavar="PATH", help="scans on which the classical rows choose their weights")

    export = add_command("export", "Write a run's sampler to a directory, without its critic, optimiser or data.")
    export.add_argument("run", help=RUN_HELP)
    export.add_argument("--stablehlo", action="store_true", help="add a program that runs with JAX alone")
    export.add_argument("--num-samples", type=int, default=32, help="that the program draws" + DEFAULT_HELP)
    export.add_argument("--shape", type=int, nargs=3, default=(), metavar=("H", "W", "COILS"), help="of the MRI input")

    import_torch = add_command("import-torch", "Convert a checkpoint of the official PyTorch code to an export.")
    import_torch.add_argument("checkpoint", type=_parse_path)

    for command in (compare, export, import_torch):
        command.add_argument("--out", required=True, help="the output directory")
    for command in (train, evaluate):
        command.add_argument("--require-accelerator", action="store_true", help="fail if JAX finds no GPU or TPU")
        hosts = command.add_argument_group("several hosts", "Run the same command on each, with its own --process-id.")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="on the first host; or auto, on a TPU pod")
        hosts.add_argument("--num-processes", type=int, metavar="N")
        hosts.add_argument("--process-id", type=int, metavar="I")
    for command in (evaluate, compare):
        command.add_argument("--truth", type=_parse_path, help="fully sampled scans, matched to --data by file name")
        command.add_argument("--weights-dir", default="", help="feature weights on disk, instead of Hugging Face's")
    for command in (sample, evaluate):
        command.add_argument("--adapt-steps", type=int, default=0, metavar="N", help="per image, for a dual-domain run")
    for command in (sample, evaluate, compare, export):
        command.add_argument("--config", help="the config file that defines a custom problem or generator")
    for command in (sample, evaluate, compare):
        command.add_argument("--acceleration", type=_parse_acceleration, help=ACCELERATION_HELP)
        command.add_argument("--axes", default="", help="of k-space arrays, such as [NAME:]slices,coils,height,width")
    return parser


def _parse_overrides(parser: argparse.ArgumentParser, arguments: list[str], allowed: bool) -> dict[str, str]:
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        if not (allowed and argument.startswith(OVERRIDE_PREFIX)):
            parser.error(f"unrecognised argument: {argument}")
        key, equals, inline_value = argument.removeprefix(OVERRIDE_PREFIX).partition("=")
        value = inline_value if equals else next(remaining, None)
        if value is None:
            parser.error(f"{argument} needs a value")
        overrides[key] = value
    return overrides


def _configure_logging() -> None:
    logger = logging.getLogger("rcgan_jax")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    # When a checkpoint fails, every Orbax thread and pending read logs a traceback; the InputError reports the cause.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).filters = [lambda record: not record.exc_info]
    sys.unraisablehook = _report_unraisable_error


def _report_unraisable_error(error: Any) -> None:
    if str(error.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(error)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _build_parser()
    args, unknown_arguments = parser.parse_known_args(argv)
    accepts_overrides = args.command in ("demo", "train", "sample", "evaluate")
    args.overrides = _parse_overrides(parser, unknown_arguments, accepts_overrides)
    _configure_logging()
    tune_garbage_collector()
    tune_for_cpu()
    try:
        from rcgan_jax.cli import commands

        commands.run_command(args)
    except (InputError,) + list_io_errors() as error:
        print(f"rcgan-jax: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"rcgan-jax: interrupted. {interrupt}".strip(), file=sys.stderr)
        return 130
    return 0
