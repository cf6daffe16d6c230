"""`evaluate`: score a stored run on test data."""

from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rcgan_jax.config import redact_paths
from rcgan_jax.evaluation.report import check_report_directory, write_report
from rcgan_jax.evaluation.scoring import make_evaluation_options, score_sampler
from rcgan_jax.io import runs
from rcgan_jax.problems.loaded_run import load_run
from rcgan_jax.runtime import compilation_cache, distributed, filesystem
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.runtime.warning_log import record_warnings


def get_results_directory(run: PathLike) -> epath.Path:
    """Return the report directory. It is never an export: exports are shared, and reports show patient data."""
    directory = runs.find_run(run)
    if runs.read_description(directory).is_export:
        return filesystem.parse_path(f"{runs.get_run_name(run).replace(':', '_')}_evaluation")
    return directory


def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    *,
    truth: PathLike | None = None,
    acceleration: float | str | None = None,
    axes: str = "",
    features: str = "",
    perceptual: Sequence[str] = (),
    weights_dir: str = "",
    config: ConfigDict | None = None,
    report: bool = True,
    adapt_steps: int = 0,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score `run` on `data`, write report.html if `report` is true, and return the contents of metrics.json.

    `data` defaults to the run's held-out split. `truth` holds the fully sampled scans for undersampled `data`.
    `acceleration`, a number or a protocol such as "fastmri_random_4", undersamples fully sampled scans. `axes` names
    the axes of k-space arrays, as `--axes` does.
    `features` adds CFID and FID, and `perceptual` adds "lpips" or "dists"; `weights_dir` holds local weights for them.
    `config`, `adapt_steps` and `overrides` are those of `load`. In a multi-host program, every host must call it.
    """
    compilation_cache.disable_unshared_cache()
    with record_warnings() as warning_log:
        loaded = distributed.run_on_every_host(lambda: load_run(run, config, adapt_steps, overrides))
        if report:
            distributed.run_on_first_host(lambda: check_report_directory(get_results_directory(run)))
        split, sets = distributed.run_on_every_host(lambda: loaded.load_test_sets(data, truth, acceleration, axes))
        split += f", after {adapt_steps} steps of adaptation" * bool(adapt_steps)
        overlap = distributed.run_on_first_host(lambda: loaded.count_training_overlap(data, axes))
        options = distributed.run_on_every_host(
            lambda: make_evaluation_options(loaded.problem.config, True, features, perceptual, weights_dir)
        )
        result = score_sampler(loaded.sampler, loaded.problem, sets, options)
    warnings = distributed.reduce_across_hosts(warning_log.get_messages, lambda lists: sorted(set().union(*lists)))
    if report:
        write_report(loaded.directory, get_results_directory(run), loaded.sampler, result, split, warnings)
    stored_overrides = {**overrides, **redact_paths(overrides)} if overrides else {}
    changes = {"adapt_steps": adapt_steps, "overrides": stored_overrides} if adapt_steps or overrides else {}
    context = {"checkpoint": runs.read_checkpoint_metadata(loaded.directory), "training_overlap": overlap}
    return {"split": split, **result.summary, **changes, **context, "warnings": warnings}
