"""`train`: from a config to a finished run directory."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from rcgan_jax.data.problem import Problem, Splits
from rcgan_jax.errors import InputError
from rcgan_jax.evaluation.report import OVERVIEW_FILE, TRAINING_SPLIT_LABEL, check_report_directory, write_report
from rcgan_jax.evaluation.scoring import make_evaluation_options, score_sampler
from rcgan_jax.io import runs
from rcgan_jax.methods import build_method
from rcgan_jax.problems import build_problem
from rcgan_jax.runtime import compilation_cache, devices, distributed, filesystem
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.runtime.warning_log import record_warnings
from rcgan_jax.sampling.loading import load
from rcgan_jax.sampling.sampler import Sampler
from rcgan_jax.training.checkpoints import list_checkpoint_steps
from rcgan_jax.training.inputs import check_inputs_unchanged, compute_input_digests
from rcgan_jax.training.lock import acquire_run_lock
from rcgan_jax.training.loop import Trainer
from rcgan_jax.training.resolution import HOST_SPECIFIC_KEYS, flatten_settings, resolve_config


def train(config: ConfigDict, workdir: PathLike, *, report: bool = True) -> Sampler:
    """Train in `workdir`, or resume the run there, and return the sampler of the best validated checkpoint.

    With `report`, also write report.html. In a multi-host program, every host must call it.
    """
    devices.log_devices()
    compilation_cache.disable_unshared_cache()
    run = filesystem.parse_path(workdir)
    stored = distributed.run_on_every_host(lambda: _read_resumable_description(run))
    if report:
        distributed.run_on_first_host(lambda: check_report_directory(run))
    config = distributed.run_after_first_host(lambda: resolve_config(config, stored))
    mesh = DataParallelMesh.from_devices()
    mesh.check_batch_size(config.train.batch_size, config.train.microbatches)
    problem = distributed.run_on_every_host(lambda: build_problem(config))
    method = build_method(config, problem.view, problem.groups, problem.operator, mesh)
    if method.requires_ground_truth and not problem.has_ground_truth:
        raise InputError(f"method {config.method} needs true images, and the problem {config.problem} gives none")
    options = distributed.run_on_every_host(lambda: make_evaluation_options(config, all_metrics=False))
    exported = distributed.run_on_every_host(lambda: _load_initial_weights(config, run))
    # The run directory is created only after all inputs are validated.
    problem.stored_splits = stored.splits if stored else None
    with record_warnings() as warning_log:
        splits = _prepare_data(problem)
    digests = distributed.run_on_first_host(lambda: compute_input_digests(problem))
    subjects = distributed.run_on_first_host(lambda: _collect_subject_keys(problem, stored))
    description = runs.RunDescription(config, splits, digests=digests, subjects=subjects)
    if stored:
        distributed.run_on_first_host(lambda: check_inputs_unchanged(run, stored, description, problem))
    if exported:
        method.warm_start(jax.eval_shape(method.init_state, jax.random.key(0), problem.get_example_batch()), exported)
    with acquire_run_lock(run):
        distributed.run_on_first_host(lambda: runs.write_description(run, description))
        distributed.run_on_every_host(lambda: _check_run_visible(run))
        Trainer(config, run, problem, method, mesh, options).run_training(exported)
        sampler = distributed.run_on_every_host(lambda: load(run, config=config))
        if report:
            result = score_sampler(sampler, problem, [problem.validation_set()], replace(options, all_metrics=True))
            write_report(run, run, sampler, result, TRAINING_SPLIT_LABEL, warning_log.get_messages())
    return sampler


def _prepare_data(problem: Problem) -> Splits:
    """Prepare the data on process 0 first, so that other hosts reuse a shared cache, and check that all match."""
    splits = distributed.run_after_first_host(problem.prepare_data)

    def compute_fingerprint() -> str:
        settings = {k: v for k, v in flatten_settings(problem.config).items() if k not in HOST_SPECIFIC_KEYS}
        return hashlib.sha256(json.dumps([settings, splits], sort_keys=True).encode()).hexdigest()

    def check_fingerprints(fingerprints: Iterator[str]) -> None:
        if len(set(fingerprints)) > 1:
            raise InputError("the hosts differ in their config or in the files under data.path")

    distributed.reduce_across_hosts(compute_fingerprint, check_fingerprints)
    return splits


def _collect_subject_keys(problem: Problem, stored: runs.RunDescription | None) -> Splits:
    """The subjects of each split, including those that the initial weights were trained and calibrated on."""
    init_from, own_keys = problem.config.train.init_from, problem.list_subject_keys()
    source = stored or (runs.read_description(runs.find_run(init_from)) if init_from and own_keys else None)
    inherited_keys = source.subjects if source else {}
    return {split: sorted({*keys, *inherited_keys.get(split, ())}) for split, keys in own_keys.items()}


def _check_run_visible(run: epath.Path) -> None:
    if runs.DESCRIPTION_FILE not in filesystem.list_names(run):
        raise InputError(f"{run}: host {jax.process_index()} does not see it; use a shared file system or a bucket")


def _read_resumable_description(run: epath.Path) -> runs.RunDescription | None:
    """Return the description of the run to resume, or None if `run` has no checkpoint and no sampler."""
    names = filesystem.list_names(run)
    output_names = (runs.SAMPLER_FILE, runs.CHECKPOINT_DIRECTORY, runs.HISTORY_FILE, runs.REPORT_FILE)
    if runs.DESCRIPTION_FILE not in names:
        conflict = next((name for name in (*output_names, runs.PARAMETERS_FILE, OVERVIEW_FILE) if name in names), None)
        if conflict or (run.exists() and not run.is_dir()):
            raise InputError(f"{run}: is not a run, and training there would overwrite {conflict or 'a file'}")
        return None
    description = runs.read_description(run)
    if description.is_export:
        raise InputError(f"{run}: is an export, which cannot resume; fine-tune it in a new run with train.init_from")
    return description if runs.SAMPLER_FILE in names or list_checkpoint_steps(run / runs.CHECKPOINT_DIRECTORY) else None


def _load_initial_weights(config: ConfigDict, run: epath.Path) -> dict[str, Any] | None:
    if not config.train.init_from or list_checkpoint_steps(run / runs.CHECKPOINT_DIRECTORY):
        return None
    source = runs.find_run(config.train.init_from)
    runs.read_description(source)
    return runs.read_arrays(source)
