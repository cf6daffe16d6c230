"""`export`: a directory that holds a sampler, without training state or data."""

import copy
from collections.abc import Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rcgan_jax import config as configs
from rcgan_jax.io import runs
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.filesystem import PathLike

STABLEHLO_FILE = "sampler.jaxexport"


def _redact_paths(config: ConfigDict) -> ConfigDict:
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(configs.redact_paths(dict(configs.flatten_config(config.to_dict()))))
    return config


def check_export_directory(out: PathLike) -> epath.Path:
    """An export may replace an earlier one, and may lie beside other files, such as a model card."""

    def is_export(directory: epath.Path) -> bool:
        return (directory / runs.DESCRIPTION_FILE).exists() and runs.read_description(directory).is_export

    return filesystem.check_output_directory(out, {runs.DESCRIPTION_FILE, runs.SAMPLER_FILE, STABLEHLO_FILE}, is_export)


def write_export(
    out: PathLike, config: ConfigDict, arrays: dict[str, Any], metadata: dict[str, Any], program: bytes | None = None
) -> None:
    contents = {
        runs.DESCRIPTION_FILE: runs.encode_description(runs.RunDescription(_redact_paths(config), {}, is_export=True)),
        runs.SAMPLER_FILE: runs.encode_sampler(arrays, metadata),
        STABLEHLO_FILE: program,
    }
    filesystem.write_files(check_export_directory(out), contents)


def export(
    run: PathLike,
    out: PathLike,
    *,
    stablehlo: bool = False,
    num_samples: int = 32,
    shape: Sequence[int] = (),
    config: ConfigDict | None = None,
) -> None:
    """Write the sampler of `run` to the directory `out`, which `load` can open.

    With `stablehlo`, add a program that draws `num_samples` with JAX alone. For MRI, `shape` is that of one
    measurement, (H, W, coils), and by default the training shape. The program of a user-defined problem or
    generator needs their `config`.
    """
    directory = runs.find_run(run)
    stored_config, program = runs.read_description(directory).config, None
    check_export_directory(out)
    if stablehlo:
        from rcgan_jax.exporting.program import serialise_program

        program = serialise_program(directory, num_samples, shape, config)
    write_export(out, stored_config, runs.read_arrays(directory), runs.read_checkpoint_metadata(directory), program)
