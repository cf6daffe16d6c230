"""`sample`: from a run and input files to files of samples."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcgan_jax.errors import InputError, get_option
from rcgan_jax.inference.outputs import SampleRequest
from rcgan_jax.io.sample_formats import FORMATS_BY_SUFFIX
from rcgan_jax.problems.loaded_run import load_run
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.runtime.warning_log import record_warnings

# For each Problem.input_type: its function, which is imported on use, and the options that it accepts.
INPUT_TYPES = {
    "scan": ("scans:sample_scans", ("with_complex", "acceleration", "axes")),
    "image": ("images:sample_images", ()),
    "masked_image": ("images:sample_images", ("mask",)),
}


def sample(
    run: PathLike,
    input_path: PathLike,
    out: PathLike,
    *,
    num_samples: int = 32,
    seed: int = 0,
    output_format: str | None = None,
    with_complex: bool = False,
    mask: PathLike | None = None,
    acceleration: float | str | None = None,
    axes: str = "",
    config: ConfigDict | None = None,
    adapt_steps: int = 0,
    overrides: Mapping[str, Any] | None = None,
    float32: bool = False,
) -> list[Path]:
    """Sample a scan, an image or a directory of them, as `rcgan-jax sample` does, and return the written paths.

    `out` is a file, or a directory if it exists as one, ends in "/" or `input_path` is one. `output_format` and
    `with_complex` are `--format` and `--complex`. The last four arguments are those of `load`.
    """
    suffixes = {suffix[1:]: suffix for suffix in FORMATS_BY_SUFFIX}
    suffix = output_format and get_option("output_format", output_format, suffixes)
    with record_warnings() as warning_log:
        loaded_run = load_run(run, config, adapt_steps, overrides, float32)
    input_type, problem_name = loaded_run.problem.input_type, type(loaded_run.problem).__name__
    if input_type is None:
        raise InputError(f"{run}: its problem, {problem_name}, has no image files; sample it through rcgan_jax.load")
    function_name, option_names = get_option("input_type", input_type, INPUT_TYPES)
    mask_path = mask and Path(mask).expanduser()
    options = {"with_complex": with_complex, "mask": mask_path, "acceleration": acceleration, "axes": axes}
    for name, value in options.items():
        if value and name not in option_names:
            raise InputError(f"--{name.removeprefix('with_')} does not apply to {run}, whose problem is {problem_name}")
    paths = Path(input_path).expanduser(), Path(out).expanduser()
    request = SampleRequest(*paths, num_samples, seed, suffix, str(out).endswith("/"), warning_log)
    sample_files = pkgutil.resolve_name(f"{__package__}.{function_name}")
    with record_warnings(warning_log):
        return sample_files(loaded_run, request, **{name: options[name] for name in option_names})
