"""The digests of what a run trains on, and their comparison when it resumes."""

from pathlib import Path

import jax
import numpy as np
from etils import epath

from rcgan_jax.data.problem import Problem
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.io.digests import hash_files
from rcgan_jax.training.resolution import FILE_KEYS, flatten_settings

MAX_LISTED_NAMES = 5


def _get_input_files(problem: Problem) -> dict[str, Path]:
    settings = flatten_settings(problem.config)
    return {key: Path(settings[key]).expanduser() for key in FILE_KEYS if settings.get(key)}


def compute_input_digests(problem: Problem) -> dict[str, str]:
    """Digest the prepared data, and the files that define the operator."""
    file_digests = {key: hash_files([path]) for key, path in _get_input_files(problem).items() if path.is_file()}
    return problem.compute_data_digests() | file_digests


def _has_stored_operator(run: epath.Path, problem: Problem) -> bool:
    """Whether the problem's operator equals the sampler's, if the run stores one."""
    stored = runs.read_arrays(run).get("operator", {}) if (run / runs.SAMPLER_FILE).exists() else {}
    if problem.operator is None or (arrays := stored.get(type(problem.operator).__name__)) is None:
        return True
    pairs = zip(jax.tree.leaves(arrays), jax.tree.leaves(problem.operator.export_arrays()), strict=True)
    return all(np.shape(old) == np.shape(new) and np.allclose(old, new, atol=1e-4) for old, new in pairs)


def check_inputs_unchanged(
    run: epath.Path, stored: runs.RunDescription, current: runs.RunDescription, problem: Problem
) -> None:
    old_names, new_names = ({name for names in d.splits.values() for name in names} for d in (stored, current))
    changed = {name for name, digest in current.digests.items() if stored.digests.get(name, digest) != digest}
    if not stored.digests and (files := _get_input_files(problem)) and not _has_stored_operator(run, problem):
        changed.update(files)  # a run of release 0.3.0 has no digests
    differences = {"changed": changed, "added": new_names - old_names, "removed": old_names - new_names}
    details = [
        f"{kind}: {', '.join(sorted(names)[:MAX_LISTED_NAMES])}" + ", …" * (len(names) > MAX_LISTED_NAMES)
        for kind, names in differences.items()
        if names
    ]
    if details or stored.splits != current.splits:
        raise InputError(
            f"{run}: began with other data ({'; '.join(details) or 'the splits differ'}); restore them, or fine-tune "
            "in a new run with train.init_from"
        )
