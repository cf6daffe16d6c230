"""`compare`: several methods on the same examples and masks."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax import Array
from ml_collections import ConfigDict

from rcgan_jax.batch import Batch
from rcgan_jax.data.partitioning import ExampleSets, PerFileExampleSets
from rcgan_jax.data.problem import Problem
from rcgan_jax.errors import InputError, MetricUnavailableError
from rcgan_jax.evaluation.baselines import CLASSICAL_METHODS, ClassicalBaseline
from rcgan_jax.evaluation.comparison_files import check_comparison_directory, write_comparison
from rcgan_jax.evaluation.reconstructions import attach_reconstructions, attach_stored_reconstructions
from rcgan_jax.evaluation.scoring import EvaluationOptions, EvaluationResult, score_sampler
from rcgan_jax.evaluation.summary import SAMPLE_COUNTS
from rcgan_jax.io.runs import get_run_name
from rcgan_jax.metrics.features import load_features
from rcgan_jax.metrics.perceptual import PERCEPTUAL_LABELS, load_perceptual
from rcgan_jax.models.generator import PseudoInverse
from rcgan_jax.problems.loaded_run import LoadedRun, load_run
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.runtime.warning_log import record_warnings
from rcgan_jax.sampling.sampler import Sampler

logger = logging.getLogger(__name__)

MIN_TIMING_SECONDS = 1.0
PSEUDO_INVERSE = Sampler({}, None, PseudoInverse(), data_consistency=False)


def compare(
    runs: Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    *,
    truth: PathLike | None = None,
    acceleration: float | str | None = None,
    axes: str = "",
    features: str = "vgg16",
    perceptual: Sequence[str] = ("lpips", "dists"),
    weights_dir: str = "",
    config: ConfigDict | None = None,
    reconstructions: Sequence[PathLike] = (),
    validation: PathLike | None = None,
) -> dict[str, dict[str, Any]]:
    """Score `runs` on `data`, write tables and a figure to the directory `out`, and return each row's metrics.

    The first run defines the masks or the operator, and the view that is scored. For MRI, each directory in
    `reconstructions` adds a row of another tool's images, and the classical rows choose their weights on the fully
    sampled scans in `validation`, by default on the other subjects in `data`. See `evaluate` for other arguments.
    """
    check_comparison_directory(out)
    labels = _make_run_labels(runs, reconstructions)
    loaded, contexts = _load_runs(dict(zip(labels, runs, strict=False)), config, data, axes)
    first = loaded[labels[0]]
    problem, load_sets = first.problem, partial(first.load_test_sets, acceleration=acceleration, axes=axes)
    options, unavailable = _load_available_metrics(problem.config.validation, features, perceptual, weights_dir)
    rows = _RowScorer(problem, options)
    with record_warnings() as data_log:
        split, sets = load_sets(data, truth)
        scan_sets = sets if isinstance(sets, PerFileExampleSets) else None
        if not scan_sets and (reconstructions or validation):
            raise InputError("--reconstructions and --validation are for MRI scans")
        validation_sets: Any = load_sets(validation, None)[1] if validation else sets
        title = "Zero filling" if problem.input_type in ("scan", "masked_image") else "Pseudo-inverse"
        if rows.add_sampler(title, PSEUDO_INVERSE, sets, {}).batch.x is None:
            raise InputError(f"{data}: holds no truth; name the fully sampled scans with --truth")
        if scan_sets:
            has_known_masks = isinstance(acceleration, str) or problem.operator is not None
            for name, directory in zip(labels[len(runs) :], reconstructions, strict=True):
                rows.add_directory(name, scan_sets, Path(directory).expanduser(), has_known_masks)
            for name in CLASSICAL_METHODS:
                rows.add_classical_method(name, scan_sets, validation_sets)
        for name, run in loaded.items():
            rows.add_sampler(name, run.sampler, load_sets(data, truth)[1], contexts[name])
    unavailable |= rows.entries[title].get("unavailable", {})
    document = {"split": split, "rows": rows.entries, "unavailable": unavailable, "warnings": data_log.get_messages()}
    write_comparison(
        out, document, rows.results, labels[0], [s.path.name for s in scan_sets.scans] if scan_sets else []
    )
    return rows.entries


class _RowScorer:
    def __init__(self, problem: Problem, options: EvaluationOptions) -> None:
        self.problem, self.options = problem, options
        self.results: dict[str, EvaluationResult] = {}
        self.entries: dict[str, dict[str, Any]] = {}

    def _score_row(self, name: str, sampler: Sampler, sets: ExampleSets) -> EvaluationResult:
        logger.info("Scoring %s.", name)
        result = self.results[name] = score_sampler(sampler, self.problem, sets, self.options)
        self.entries[name] = dict(result.summary)
        return result

    def add_sampler(self, name: str, sampler: Sampler, sets: ExampleSets, context: dict[str, Any]) -> EvaluationResult:
        result = self._score_row(name, sampler, sets)
        y = jax.jit(Batch.compute_measurement)(result.batch)
        draw_images = jax.jit(partial(Sampler.draw_images, num_samples=SAMPLE_COUNTS[-1], view=self.problem.view))
        arguments = jax.device_put((sampler, jax.random.key(0), y, result.batch.op))
        seconds = _measure_seconds(draw_images.lower(*arguments).compile(), *arguments)
        self.entries[name] |= {"seconds_per_sample": seconds / len(result.example.samples), **context}
        return result

    def add_directory(self, name: str, sets: PerFileExampleSets, directory: Path, has_known_masks: bool) -> None:
        self._score_row(name, PSEUDO_INVERSE, attach_stored_reconstructions(sets, directory, name, has_known_masks))

    def add_classical_method(self, name: str, sets: PerFileExampleSets, validation_sets: PerFileExampleSets) -> None:
        logger.info("Choosing the regularisation weight of %s.", name)
        baseline = ClassicalBaseline(CLASSICAL_METHODS[name], self.problem.view, sets, validation_sets)
        self._score_row(name, PSEUDO_INVERSE, attach_reconstructions(sets, baseline.reconstruct_examples))
        batch = jax.device_put(next(iter(self.results.values())).batch)
        seconds = _measure_seconds(baseline.reconstruct_batch, batch, baseline.method.default_weight)
        self.entries[name] |= {"seconds_per_sample": seconds, "regularisation": baseline.describe_weights()}


def _load_runs(
    runs: dict[str, PathLike], config: ConfigDict | None, data: PathLike, axes: str
) -> tuple[dict[str, LoadedRun], dict[str, dict[str, Any]]]:
    """Return the runs, and the training overlap and warnings of each."""
    loaded, contexts = {}, {}
    for name, run in runs.items():
        with record_warnings() as run_log:
            loaded[name] = load_run(run, config)
            _check_compatible_with_first(name, loaded)
            overlap = loaded[name].count_training_overlap(data, axes)
        contexts[name] = {"training_overlap": overlap, "warnings": run_log.get_messages()}
    return loaded, contexts


def _load_available_metrics(
    settings: ConfigDict, features: str, perceptual: Sequence[str], weights_dir: str
) -> tuple[EvaluationOptions, dict[str, str]]:
    """Return the options with the networks whose weights load, and the reason for each column that is left empty."""
    unavailable: dict[str, str] = {}

    def load_network(load: Callable[..., Any], name: str, *columns: str) -> Any:
        try:
            return load(name, weights_dir or settings.weights_dir or None)
        except MetricUnavailableError as error:
            logger.warning("Leaving %s empty: %s", " and ".join(map(str.upper, columns)), error)
            unavailable.update(dict.fromkeys(columns, error.reason))
            return None

    features = features or settings.features
    network = features and load_network(load_features, features, "cfid", "fid")
    if features.startswith("vgg16") and not network:  # the distances need it too, and a download retries slowly
        unavailable |= {name: unavailable["cfid"] for name in perceptual if name in PERCEPTUAL_LABELS}
    names = (name for name in perceptual if name not in unavailable)
    distances = {name: distance for name in names if (distance := load_network(load_perceptual, name, name))}
    embedding = (features, network) if network else None
    return EvaluationOptions(True, settings.average_first, embedding, distances, requires_frechet=False), unavailable


def _make_run_labels(runs: Sequence[PathLike], reconstructions: Sequence[PathLike] = ()) -> list[str]:
    """Return the directory names, numbered if they are not unique. Parent directories can identify patients."""
    if not runs or len(set(map(str, runs))) < len(runs):
        raise InputError("name one or more runs, each once")
    names = [get_run_name(run) for run in (*runs, *reconstructions)]
    is_unique = len(set(names) - {"Zero filling", "Pseudo-inverse", *CLASSICAL_METHODS}) == len(names)
    return names if is_unique else [f"{name} ({index})" for index, name in enumerate(names, 1)]


def _describe_problem(run: LoadedRun) -> str:
    if run.problem.input_type == "scan":
        return "mri"
    channel_count = run.problem.config.data.get("channels")
    return type(run.problem).__name__ + (f" with {channel_count} channel(s)" if channel_count else "")


def _check_compatible_with_first(name: str, loaded: dict[str, LoadedRun]) -> None:
    run, (first_name, first) = loaded[name], next(iter(loaded.items()))
    if (actual := _describe_problem(run)) != (expected := _describe_problem(first)):
        raise InputError(f"{name}: its problem is {actual}, and that of {first_name} is {expected}")
    if _get_operator_settings(run) != _get_operator_settings(first):
        message = "%s was trained for other masks or another operator; using those of %s."
        logger.warning(message, name, first_name, extra={"subject": "The run"})


def _get_operator_settings(run: LoadedRun) -> list[Any]:
    config, ignored_keys = run.problem.config.to_dict(), ("warn_outside", "ranges")
    return [{k: v for k, v in config.get(key, {}).items() if k not in ignored_keys} for key in ("mask", "operator")]


def _measure_seconds(program: Callable[..., Array], *arguments: Any) -> float:
    """Return the shortest time of a compiled `program`."""
    times: list[float] = []
    while sum(times) < MIN_TIMING_SECONDS:
        start_time = time.perf_counter()
        program(*arguments).block_until_ready()
        times.append(time.perf_counter() - start_time)
    return min(times)
