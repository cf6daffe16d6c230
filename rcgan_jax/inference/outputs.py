"""Output paths and writers of `sample`. The suffix selects the format, and only generated files are overwritten."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.digests import hash_files
from rcgan_jax.io.hdf5_output import DeferredErrorFile, create_hdf5_file
from rcgan_jax.io.sample_formats import FORMATS_BY_SUFFIX, Hdf5Format, SampleFormat
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.warning_log import WarningLog

MAX_SAMPLES = 4096
# Any other name gets HDF5, but these suffixes denote other formats.
UNSUPPORTED_SUFFIXES = (".npz", ".mat", ".cfl", ".hdr", ".mrd", ".dcm", ".jpg", ".jpeg", ".tif", ".tiff")


@dataclass(frozen=True)
class SampleRequest:
    """The arguments of `sample` that are common to all problems."""

    input_path: Path
    output_path: Path
    num_samples: int = 32
    seed: int = 0
    suffix: str | None = None  # of the files in an output directory
    is_directory_output: bool = False  # `out` is a directory, even if it is new and the source is a file
    warning_log: WarningLog = field(default_factory=WarningLog)

    def describe_input(self, path: Path, inputs: Iterable[Path]) -> dict[str, str]:
        """Return the output attributes for `path`, one of `inputs`: its digest, and the warnings that apply to it."""
        warnings = self.warning_log.get_messages({other.name for other in inputs} - {path.name})
        return {"input_digest": hash_files([path])} | ({"warnings": "\n".join(warnings)} if warnings else {})

    def check_options(self, min_samples: int = 2) -> None:
        if not min_samples <= self.num_samples <= MAX_SAMPLES:
            raise InputError(f"--num-samples is {self.num_samples}; it must be from 2 to {MAX_SAMPLES}")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed is {self.seed}; it must be from 0 to {2**31 - 1}")


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError("the result is not finite: the sampler or the adaptation has diverged")


def _get_format(path: Path) -> SampleFormat:
    name = path.name.lower()
    if name.endswith(UNSUPPORTED_SUFFIXES):
        raise InputError(f"{path}: cannot write {path.suffix}; use one of {', '.join(FORMATS_BY_SUFFIX)}")
    formats = (format_class(path, key) for key, format_class in FORMATS_BY_SUFFIX.items() if name.endswith(key))
    return next(formats, Hdf5Format(path, ""))


def _check_same_input(path: Path, output: Path) -> None:
    """Inputs can share a stem, so a name that the user did not choose must not replace another input's result."""
    for file in _get_format(output).list_files():
        existing = _get_format(file)
        is_result = file.is_file() and existing.is_generated_output()
        if is_result and (digest := existing.read_input_digest()) and digest != hash_files([path]):
            raise InputError(
                f"{file}: is the result of another input than {path}, so it will not be overwritten; "
                "move it, or name the output file with --out"
            )


def resolve_output_paths(inputs: Sequence[Path], request: SampleRequest) -> dict[Path, Path]:
    """Map each input path to its output path. In an output directory, the file takes the input's stem."""
    out, suffix = request.output_path, request.suffix
    needs_directory = request.is_directory_output or request.input_path.is_dir()
    if needs_directory and out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, but the output must be a directory")
    if needs_directory or out.is_dir():
        outputs = {}
        for path in inputs:
            default_suffix = path.suffix if FORMATS_BY_SUFFIX.get(path.suffix.lower()) is Hdf5Format else ".h5"
            outputs[path] = out / (path.stem.removesuffix(".nii") + (suffix or default_suffix))
            _check_same_input(path, outputs[path])
    elif suffix and not out.name.lower().endswith(suffix):
        raise InputError(f"{out}: does not end in {suffix}, which --format asks for")
    else:
        outputs = dict.fromkeys(inputs, out)
    write_counts = Counter(file for output in outputs.values() for file in _get_format(output).list_files())
    input_paths = set(inputs)
    for file, count in write_counts.items():
        if count > 1:
            raise InputError(f"{file}: two inputs would be written there; rename one of them")
        if file.exists() and not (file.is_file() and _get_format(file).is_generated_output()) or file in input_paths:
            raise filesystem.make_overwrite_error(file)
    return outputs


class SampleWriter:
    """Writes one input's results to a temporary HDF5 file, slice by slice."""

    def __init__(self, file: h5py.File, stream: DeferredErrorFile, slice_count: int) -> None:
        self.file, self.stream, self.slice_count = file, stream, slice_count

    def write_slice(self, index: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Store a slice's `arrays`, and the mean and standard deviation of any `samples` (P, H, W[, colours])."""
        if (samples := arrays.get("samples")) is not None:
            # In float64, because the squares of values in scanner units can exceed float32's range.
            mean, std = samples.mean(0, np.float64), samples.std(0, np.float64, ddof=1)
            arrays = {**arrays, "reconstruction": mean.astype("f4"), "std": std.astype("f4")}
        check_finite(arrays["reconstruction"])
        for name, values in arrays.items():
            self.file.require_dataset(name, (self.slice_count, *values.shape), values.dtype)[index] = values
        self.stream.check_for_errors()


@contextmanager
def open_sample_writer(
    path: Path, slice_count: int, input_digest: str = "", **attributes: Any
) -> Iterator[SampleWriter]:
    """Write the output atomically. The attribute `spacing` is (slice, row, column), in millimetres."""
    with filesystem.make_temporary_path(path) as temporary_path:
        with create_hdf5_file(temporary_path) as (file, stream):
            file.attrs.update(creator=filesystem.CREATOR, input_digest=input_digest, **attributes)
            yield SampleWriter(file, stream, slice_count)
        _get_format(path).write_samples(temporary_path)
