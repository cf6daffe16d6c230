"""One pass over a set of examples, for both validation and `evaluate`."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict
from tqdm import tqdm

from rcgan_jax import metrics
from rcgan_jax.batch import Batch
from rcgan_jax.data import pipeline
from rcgan_jax.data.partitioning import ExampleSets, PerFileExampleSets, partition_across_hosts
from rcgan_jax.data.problem import Problem
from rcgan_jax.data.subjects import compute_subject_indices
from rcgan_jax.errors import InputError, MetricUnavailableError
from rcgan_jax.evaluation.feature_blocks import MAX_BLOCK_COUNT, FeatureBlocks
from rcgan_jax.evaluation.reconstructions import ReconstructedBatch
from rcgan_jax.evaluation.summary import SAMPLE_COUNTS, MetricColumns, bootstrap_metrics, summarise_metrics
from rcgan_jax.metrics import calibration
from rcgan_jax.metrics.bootstrap import BootstrapEstimate
from rcgan_jax.metrics.calibration import GAIN_SAMPLE_COUNT, compute_mse_of_average
from rcgan_jax.metrics.features import load_features, pad_to_min_size
from rcgan_jax.metrics.perceptual import load_perceptual
from rcgan_jax.metrics.quality import compute_fastmri_metrics
from rcgan_jax.ops.arrays import compute_example_mean, square_magnitude
from rcgan_jax.ops.backend import get_backend_settings
from rcgan_jax.ops.random import derive_keys
from rcgan_jax.physics import Operator
from rcgan_jax.physics.views import View
from rcgan_jax.runtime import distributed
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.runtime.progress import make_progress_bar
from rcgan_jax.sampling.sampler import Sampler

OBJECT_THRESHOLD = 0.1  # of the peak
MAX_BATCH_SIZE = 512
HELD_OUT_FRACTION = 0.15


class EvaluationImages(NamedTuple):
    truth: Any  # (batch, ...), or None
    input: Any  # the pseudo-inverse
    samples: Any  # (batch, P, ...), where P is 1 for a method that gives one estimate


@dataclass(frozen=True)
class EvaluationOptions:
    all_metrics: bool = True  # 32 samples and every metric; otherwise 8, and only the metrics that validation needs
    average_first: bool = False
    features: tuple[str, Callable[[Array], Array]] | None = None  # the network's name, and the network
    perceptual: dict[str, Callable[[Array, Any], Array]] = field(default_factory=dict)
    requires_frechet: bool = True  # otherwise too few examples for CFID give the summary an entry "unavailable"


def make_evaluation_options(
    config: ConfigDict, all_metrics: bool, features: str = "", perceptual: Sequence[str] = (), weights_dir: str = ""
) -> EvaluationOptions:
    """Combine `config.validation` with further metrics. Network weights are loaded here, to fail early."""
    settings = config.validation
    features, directory = features or settings.features, weights_dir or settings.weights_dir or None
    network = (features, load_features(features, directory)) if features else None
    distances = {name: load_perceptual(name, directory) for name in perceptual}
    return EvaluationOptions(all_metrics, settings.average_first, network, distances)


class EvaluationResult(NamedTuple):
    summary: dict[str, Any]
    # Of this host's examples, the one with the most signal. The first host always has one.
    example: EvaluationImages  # without a batch axis
    batch: Batch  # with a batch axis of one
    # On the first host only: each example's scores, and the bootstrap of the summary's metrics.
    columns: MetricColumns
    estimates: dict[str, BootstrapEstimate]


@jax.jit(static_argnames=("mesh", "static_args"))
def _score_batch(
    sampler: Sampler, seed: int, start: int, batch: Batch, mesh: DataParallelMesh, static_args: tuple[View, bool, bool]
) -> tuple[dict[str, Array], EvaluationImages]:
    keys = derive_keys(jax.random.key(seed), start + jnp.arange(jnp.size(batch.group)))
    return mesh.map_examples(partial(_score_examples, *static_args))(sampler, (keys, batch))


def _score_examples(
    view: View, all_metrics: bool, average_first: bool, sampler: Sampler, examples: tuple[Array, Batch]
) -> tuple[dict[str, Array], EvaluationImages]:
    keys, batch = examples
    y = batch.compute_measurement()
    apply_view, sample_count = view(y, batch.op), SAMPLE_COUNTS[-1] if all_metrics else GAIN_SAMPLE_COUNT
    input_image = apply_view(batch.op.pseudo_inverse(y))
    region = batch.get_scored_region(input_image.shape[1:3])
    input_image = input_image[:, *region]
    if isinstance(batch, ReconstructedBatch):
        samples = batch.reconstruction[:, None]
    else:
        samples = sampler.draw_images(keys, y, batch.op, sample_count, view)[:, :, *region]
    truth = None if batch.x is None else apply_view(batch.x)[:, *region]
    scores = {
        "group": jnp.asarray(batch.group),
        "finite": jnp.isfinite(compute_example_mean(samples)),
        "energy": compute_example_mean((input_image if truth is None else truth) ** 2),
    }
    images = EvaluationImages(truth, input_image, samples)
    if truth is None:
        return scores | _compute_held_out_metrics(sampler, keys, y, batch.op), images
    estimate = samples.mean(axis=1)
    scores |= {"psnr_input": metrics.psnr(truth, input_image), "psnr": metrics.psnr(truth, estimate)}
    if sampler.draws_samples:
        scores |= _compute_posterior_metrics(truth, samples, all_metrics)
    elif all_metrics:
        scores["ssim"] = metrics.ssim(truth, estimate)
    if average_first and sampler.draws_samples:
        average = apply_view(sampler.sample(keys, y, batch.op, GAIN_SAMPLE_COUNT).mean(axis=1))[:, *region]
        scores["gain_average_first_db"] = metrics.psnr(truth, average) - metrics.psnr(truth, samples[:, 0])
    return scores, images


def _compute_held_out_metrics(sampler: Sampler, keys: Array, y: Array, op: Operator) -> dict[str, Array]:
    """Without ground truth: the error in predicting held-out measurements from the remaining ones."""
    sub_op = op.subsample_measurements(keys, y, HELD_OUT_FRACTION)
    error = op.apply(sampler.reconstruct(sub_op.restrict(y), sub_op)) - y
    terms = {"hidden_error": error, "hidden_energy": y}
    return {name: compute_example_mean(square_magnitude(term - sub_op.restrict(term))) for name, term in terms.items()}


def _compute_posterior_metrics(truth: Array, samples: Array, all_metrics: bool) -> dict[str, Array]:
    scores = {
        "crps": metrics.crps(truth, samples),
        **{f"error_{p}": compute_mse_of_average(truth, samples, p) for p in SAMPLE_COUNTS if p <= samples.shape[1]},
    }
    if all_metrics:
        covered, in_object = calibration.compute_coverage_curve(truth, samples), jnp.abs(truth) > OBJECT_THRESHOLD
        curve, object_curve = (jax.vmap(compute_example_mean, out_axes=1)(a) for a in (covered, covered * in_object))
        index_90 = calibration.COVERAGE_LEVELS.index(0.9)
        scores |= {
            "coverage_curve": curve,
            "object_coverage_curve": object_curve,
            "coverage_90": curve[:, index_90],
            "object": compute_example_mean(in_object),
            "covered_object": object_curve[:, index_90],
            "std_bins": calibration.bin_errors_by_std(truth, samples),
            "apsd": compute_example_mean(samples.std(axis=1, ddof=1)),
        }
        averages = jnp.stack([samples[:, :p].mean(axis=1) for p in SAMPLE_COUNTS])
        for name, metric in (("psnr", metrics.psnr), ("ssim", metrics.ssim)):
            values = jax.vmap(metric, (None, 0))(truth, averages)
            scores |= {f"{name}_{p}": value for p, value in zip(SAMPLE_COUNTS, values, strict=True)}
        scores["ssim"] = scores[f"ssim_{SAMPLE_COUNTS[-1]}"]
    return scores


@jax.jit
def _compute_perceptual_metrics(
    images: EvaluationImages, distances: dict[str, Callable[[Array, Any], Array]]
) -> dict[str, Array]:
    counts, scores = [p for p in SAMPLE_COUNTS if p <= images.samples.shape[1]], {}
    averages = [images.samples[:, :p].mean(axis=1).clip(0, 1) for p in counts]
    for name, distance in distances.items():
        for p, values in zip(counts, distance(images.truth.clip(0, 1), averages), strict=True):
            scores[name] = scores[f"{name}_{p}"] = values
    return scores


def _embed_images(images: EvaluationImages, network: Callable[[Array], Array]) -> EvaluationImages:
    """Truth and measurement are embedded once, and the samples one at a time, to bound memory."""

    def embed_batch(batch: Array) -> Array:
        return network(pad_to_min_size(batch))

    samples = jnp.stack([embed_batch(images.samples[:, i]) for i in range(images.samples.shape[1])], axis=1)
    return EvaluationImages(embed_batch(images.truth), embed_batch(images.input), samples)


def _fetch_rows(tree: Any, rows: int | slice) -> Any:
    return jax.tree.map(lambda values: values[rows], jax.device_get(tree))


def _concatenate_columns(parts: Sequence[MetricColumns]) -> MetricColumns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _score_volume(truth: np.ndarray, estimate: np.ndarray) -> MetricColumns:
    """fastMRI's metrics, repeated for each slice."""
    scores = {f"fastmri_{name}": float(value) for name, value in compute_fastmri_metrics(truth, estimate).items()}
    return {name: np.full(len(truth), value) for name, value in (scores | {"volume_weight": 1 / len(truth)}).items()}


def _choose_batch_size(examples: Sequence[Batch], device_count: int) -> int:
    """A power of two per device, so that scans of different lengths share a compiled program."""
    first: Any = examples[0]
    memory_limit = max(get_backend_settings().scoring_entries // (first.y if first.x is None else first.x).size, 1)
    per_device = min(memory_limit, -(-len(examples) // device_count), MAX_BATCH_SIZE)
    return device_count << (per_device.bit_length() - 1)


class _MetricAccumulator:
    """Accumulates one host's metrics, computed on its local devices."""

    def __init__(
        self, sampler: Sampler, problem: Problem, options: EvaluationOptions, scan_subjects: list[int], bar: tqdm
    ) -> None:
        self.problem, self.options, self.scan_subjects, self.progress_bar = problem, options, scan_subjects, bar
        self.mesh = DataParallelMesh.from_devices(jax.local_devices())
        self.sampler = jax.device_put(sampler, self.mesh.replicated_sharding)
        self.set_metrics: list[MetricColumns] = []
        self.features = FeatureBlocks(MAX_BLOCK_COUNT if options.all_metrics else 1)
        self.max_energy = -1.0
        self.display_example: Any = (None, None)
        self.columns: MetricColumns = {}
        self.estimates: dict[str, BootstrapEstimate] = {}

    def add_example_sets(self, file_index: int, sets: list[tuple[int, Sequence[Batch]]]) -> None:
        for set_index, (offset, examples) in enumerate(sets):
            indices = np.arange(len(examples))
            labels = {"subject": offset + indices}
            if self.scan_subjects:
                scan = {"subject": self.scan_subjects[file_index], "file": file_index, "mask_set": set_index}
                labels = {name: np.full(len(examples), value) for name, value in scan.items()} | {"slice": indices}
            self.set_metrics.append(labels | self._score_set(offset, examples, labels["subject"]))

    def _score_set(self, offset: int, examples: Sequence[Batch], subjects: np.ndarray) -> MetricColumns:
        size, parts, slice_pairs = _choose_batch_size(examples, self.mesh.device_count), [], []
        batches = pipeline.make_scoring_batches(examples, size, self.mesh.batch_sharding)
        for index, (batch, count) in enumerate(batches):
            scores, images = self._add_batch(offset + index * size, batch, subjects[index * size :][:count])
            parts.append(scores)
            if self.scan_subjects and images.truth is not None:
                slice_pairs.append(
                    _fetch_rows({"truth": images.truth, "estimate": images.samples.mean(1)}, slice(count))
                )
            self.progress_bar.update(count)
        return _concatenate_columns(parts) | (_score_volume(**_concatenate_columns(slice_pairs)) if slice_pairs else {})

    def _add_batch(self, offset: int, batch: Batch, subjects: np.ndarray) -> tuple[MetricColumns, EvaluationImages]:
        options, seed, valid_rows = self.options, self.problem.config.seed, slice(len(subjects))
        static_args = self.problem.view, options.all_metrics, options.average_first
        scores, images = _score_batch(self.sampler, seed, offset, batch, self.mesh, static_args)
        if images.truth is None and (options.features or options.perceptual):
            raise InputError("feature and perceptual metrics need the true images, and these examples have none")
        scores |= _compute_perceptual_metrics(images, options.perceptual) if options.perceptual else {}
        scores = _fetch_rows(scores, valid_rows)
        if not scores["finite"].all():
            raise InputError("the samples are not finite: the sampler has diverged, or the data are not finite")
        if options.features:
            self.features.add_features(subjects, *_fetch_rows(_embed_images(images, options.features[1]), valid_rows))
        best = int(scores["energy"].argmax())
        if scores["energy"][best] > self.max_energy:
            self.max_energy = scores["energy"][best]
            self.display_example = _fetch_rows(images, best), _fetch_rows(batch, slice(best, best + 1))
        return scores, images

    def get_local_state(self) -> list[Any]:
        return [self.set_metrics, [] if distributed.is_first_host() else self.features.get_state()]

    def summarise_states(self, states: Iterator[list[Any]]) -> str:
        """Return the summary as JSON, which preserves key order when broadcast to other hosts."""
        parts = []
        for set_metrics, features in states:
            parts += set_metrics
            self.features.merge_state(features)
        if not parts:
            raise InputError("there are no examples to score")
        if len({"psnr" in part for part in parts}) > 1:
            raise InputError("some of these scans are fully sampled and some are not; score each kind by itself")
        self.columns = _concatenate_columns(parts)
        self.estimates = bootstrap_metrics(self.columns) if self.options.all_metrics else {}
        frechet = self._summarise_features(self.options.features[0]) if self.options.features else {}
        return json.dumps(summarise_metrics(self.columns, self.problem.groups, self.estimates) | frechet)

    def _summarise_features(self, network_name: str) -> dict[str, Any]:
        try:
            scores, estimates = self.features.summarise_blocks()
        except MetricUnavailableError as error:
            if self.options.requires_frechet:
                raise InputError(f"{error}; leave out --features, or use vgg16_patches") from error
            return {"unavailable": dict.fromkeys(("cfid", "fid"), f"{error.reason}. Use --features vgg16_patches.")}
        self.estimates |= estimates
        return {"frechet": scores | {"features": network_name}}


def score_sampler(
    sampler: Sampler, problem: Problem, sets: ExampleSets, options: EvaluationOptions
) -> EvaluationResult:
    """Score every example once, with latents that depend only on its index. All hosts must call it."""
    show_progress = options.all_metrics and distributed.is_first_host()
    scan_subjects = []
    if isinstance(sets, PerFileExampleSets):
        scan_subjects = distributed.run_on_first_host(partial(compute_subject_indices, sets.scans))
    with make_progress_bar("Scoring", " examples", disable=not show_progress) as bar:
        accumulator = _MetricAccumulator(sampler, problem, options, scan_subjects, bar)
        for file_index, local_sets in partition_across_hosts(sets):
            distributed.run_on_every_host(partial(accumulator.add_example_sets, file_index, local_sets))
    summary = json.loads(distributed.reduce_across_hosts(accumulator.get_local_state, accumulator.summarise_states))
    summary |= problem.compute_exact_metrics(sampler.params)
    example, batch = accumulator.display_example
    return EvaluationResult(summary, example, batch, accumulator.columns, accumulator.estimates)
