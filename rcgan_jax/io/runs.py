"""The format of run directories and exports: the description and the selected sampler's weights."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from rcgan_jax import config as configs
from rcgan_jax.errors import InputError, get_option
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.filesystem import PathLike

FORMAT_VERSION = 1
DESCRIPTION_FILE = "run.json"
SAMPLER_FILE = "sampler.safetensors"
CHECKPOINT_DIRECTORY = "checkpoints"
HISTORY_FILE = "metrics.jsonl"
REPORT_FILE = "report.html"
PARAMETERS_FILE = "parameters.txt"
METRICS_FILE = "metrics.json"
PRETRAINED_PREFIX = "pretrained:"
PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "pretrained"
HUB_PREFIX = "hf://"
HUB_ID_PATTERN = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?")


@dataclass(frozen=True)
class RunDescription:
    config: ConfigDict
    splits: dict[str, list[str]]  # the names of the files in each split
    is_export: bool = False
    digests: dict[str, str] = field(default_factory=dict)  # of each training input, by file name or config key
    subjects: dict[str, list[str]] = field(default_factory=dict)  # the hashed subject keys in each split


def find_run(name: PathLike) -> epath.Path:
    """Resolve a run directory. Only hf://owner/name[@revision] is downloaded, from Hugging Face."""
    if isinstance(name, str) and name.startswith(PRETRAINED_PREFIX):
        models = {PRETRAINED_PREFIX + path.name: path for path in sorted(PRETRAINED_DIRECTORY.iterdir())}
        return epath.Path(get_option("the pretrained model", name, models))
    if not isinstance(name, str):
        return filesystem.parse_path(name)
    hub = HUB_ID_PATTERN.fullmatch(name.removeprefix(HUB_PREFIX))
    if not name.startswith(HUB_PREFIX):
        if hub and not Path(hub["owner"]).exists():
            raise InputError(f"{name}: no such run; a Hugging Face repository needs the prefix {HUB_PREFIX}")
        return filesystem.parse_path(name)
    if not hub:
        raise InputError(f"{name}: expected {HUB_PREFIX}OWNER/NAME or {HUB_PREFIX}OWNER/NAME@REVISION")
    import huggingface_hub

    files = [DESCRIPTION_FILE, SAMPLER_FILE]
    try:
        directory = huggingface_hub.snapshot_download(hub["repository"], revision=hub["revision"], allow_patterns=files)
    except Exception as error:  # includes the exception types of the client's HTTP library
        raise InputError(f"{name}: cannot be downloaded from Hugging Face ({type(error).__name__})") from error
    if not Path(directory, DESCRIPTION_FILE).exists():
        raise InputError(f"{name}: the Hugging Face repository has no {DESCRIPTION_FILE}")
    return epath.Path(directory)


def get_run_name(run: PathLike) -> str:
    """The last component of a run's path or repository id."""
    return filesystem.resolve_path(str(run).removeprefix(HUB_PREFIX)).name


def encode_description(description: RunDescription) -> bytes:
    stored = {
        "format_version": FORMAT_VERSION,
        "config": configs.serialise_config(description.config),
        "splits": description.splits,
        "exported": description.is_export,
        "digests": description.digests,
        "subjects": description.subjects,
    }
    return (json.dumps(stored, indent=1) + "\n").encode()


def write_description(run: PathLike, description: RunDescription) -> None:
    filesystem.write_bytes(filesystem.parse_path(run) / DESCRIPTION_FILE, encode_description(description))


def read_description(run: PathLike) -> RunDescription:
    path = filesystem.parse_path(run) / DESCRIPTION_FILE
    if path.parent.is_file():
        raise InputError(f"{run}: is a file, and a run is a directory; a command takes the run first")
    if not path.exists():
        cause = f"not a run directory, as it has no {DESCRIPTION_FILE}" if path.parent.exists() else "no such run"
        raise InputError(f"{run}: {cause}")
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
        if version == FORMAT_VERSION:
            config = configs.add_implied_defaults(configs.deserialise_config(stored["config"]))
            digests, subjects = stored.get("digests", {}), stored.get("subjects", {})
            return RunDescription(config, stored["splits"], stored.get("exported", False), digests, subjects)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error})") from error
    raise InputError(f"{run}: has format version {version}, and this release reads {FORMAT_VERSION}; upgrade rcgan-jax")


def encode_sampler(arrays: dict[str, Any], checkpoint_metadata: dict[str, Any]) -> bytes:
    """Encode a nested dict of arrays, and the validation result for which they were chosen."""
    flat = traverse_util.flatten_dict(arrays, sep="/")
    tensors = {name: np.ascontiguousarray(array).reshape(np.shape(array)) for name, array in flat.items()}
    return safetensors.numpy.save(tensors, {"choice": json.dumps(checkpoint_metadata)})


def write_sampler(run: PathLike, arrays: dict[str, Any], checkpoint_metadata: dict[str, Any]) -> None:
    filesystem.write_bytes(filesystem.parse_path(run) / SAMPLER_FILE, encode_sampler(arrays, checkpoint_metadata))


@contextmanager
def _open_sampler_file(run: PathLike) -> Iterator[IO[bytes]]:
    path = filesystem.parse_path(run) / SAMPLER_FILE
    if not path.exists():
        raise InputError(f"{run}: has no sampler yet; training writes one at its first validation")
    try:
        with path.open("rb") as file:
            yield file
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error})") from error


def read_arrays(run: PathLike) -> dict[str, Any]:
    with _open_sampler_file(run) as file:
        stored = safetensors.numpy.load(file.read())
    # The pretrained weights are stored in half precision.
    arrays = {name: a.astype(np.float32) if a.dtype == np.float16 else a for name, a in stored.items()}
    return traverse_util.unflatten_dict(arrays, sep="/")


def read_checkpoint_metadata(run: PathLike) -> dict[str, Any]:
    """The validation result of the stored sampler. `calibrated` is None for one that was never validated."""
    with _open_sampler_file(run) as file:  # safetensors reads a header only from a local file
        header = file.read(int.from_bytes(file.read(8)[:3], "little"))
        return json.loads(json.loads(header)["__metadata__"]["choice"])


def read_history(run: PathLike) -> list[dict[str, Any]]:
    """Read the records of metrics.jsonl, ignoring blank, damaged and incomplete lines."""
    path = filesystem.parse_path(run) / HISTORY_FILE
    records = []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with suppress(ValueError):
            if isinstance(record := json.loads(line), dict) and "step" in record:
                records.append(record)
    return records
