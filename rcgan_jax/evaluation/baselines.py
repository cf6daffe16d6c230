"""The classical rows of a comparison. Their regularisation weight is never chosen on the subject that is scored."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rcgan_jax import metrics
from rcgan_jax.batch import Batch
from rcgan_jax.data.partitioning import PerFileExampleSets
from rcgan_jax.data.pipeline import stack_examples
from rcgan_jax.data.subjects import compute_subject_indices
from rcgan_jax.errors import InputError
from rcgan_jax.physics import classical
from rcgan_jax.physics.mri import SoftSense
from rcgan_jax.physics.views import View

MAX_VALIDATION_SUBJECTS = 8
MIN_GROUP_EXAMPLES = 3  # with fewer in a range of accelerations, all ranges are pooled


class ClassicalMethod(NamedTuple):
    solve: classical.Solver
    set_count: int
    weights: tuple[float, ...]  # the search grid
    default_weight: float


CLASSICAL_METHODS = {
    "CG-SENSE": ClassicalMethod(classical.solve_cg_sense, 1, (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1), 0.01),
    "L1-wavelet ESPIRiT": ClassicalMethod(classical.solve_l1_wavelet, 2, tuple(2**i / 4000 for i in range(8)), 0.002),
}


class _ValidationScore(NamedTuple):
    subject: int
    group: int
    psnrs: np.ndarray  # at each weight of the grid


@jax.jit
def _calibrate_batch(batch: Any) -> SoftSense:
    return classical.calibrate_sense(batch.compute_measurement(), batch.op)


@jax.jit(static_argnames=("method", "view"))
def _reconstruct_batch(
    method: ClassicalMethod, view: View, batch: Batch, sense: SoftSense, weight: float
) -> tuple[Array, Array]:
    """Return the scored images and their PSNR."""
    y = batch.compute_measurement()
    sense = sense.replace(sensitivity_maps=sense.sensitivity_maps[:, : method.set_count])
    apply_view, region = view(y, batch.op), batch.get_scored_region(y.shape[1:3])
    images = apply_view(classical.reconstruct_coil_images(method.solve, y, sense, weight))[:, *region]
    return images, metrics.psnr(apply_view(batch.x)[:, *region], images)


class ClassicalBaseline:
    """A method with the weights for the scans of `sets`, chosen on other subjects' slices in `validation_sets`."""

    def __init__(
        self, method: ClassicalMethod, view: View, sets: PerFileExampleSets, validation_sets: PerFileExampleSets
    ) -> None:
        self.method, self.reconstruct = method, partial(_reconstruct_batch, method, view)
        self.subjects = compute_subject_indices([*sets.scans, *validation_sets.scans])
        self.used_weights: set[float] = set()
        self.used_default = False
        self.source_option = "--data" if validation_sets is sets else "--validation"
        readers = dict(zip(self.subjects[len(sets.scans) :], validation_sets.readers, strict=True))
        self.scores = [
            self._score_weights(subject, examples[len(examples) // 2])
            for subject, read_sets in list(readers.items())[:MAX_VALIDATION_SUBJECTS]
            if {subject} != set(self.subjects[: len(sets.scans)])  # otherwise no scan can use its scores
            for examples in read_sets()
        ]

    def _score_weights(self, subject: int, example: Any) -> _ValidationScore:
        if example.x is None:
            raise InputError("the scans of --validation must be fully sampled")
        batch = stack_examples([example])
        sense = _calibrate_batch(batch)
        psnrs = np.concatenate([self.reconstruct(batch, sense, weight)[1] for weight in self.method.weights])
        return _ValidationScore(subject, example.group, psnrs)

    def select_weight(self, scan_index: int, group: int) -> float:
        scores = [score for score in self.scores if score.subject != self.subjects[scan_index]]
        group_scores = [score for score in scores if score.group == group]
        psnrs = [score.psnrs for score in (group_scores if len(group_scores) >= MIN_GROUP_EXAMPLES else scores)]
        weight = self.method.weights[np.mean(psnrs, axis=0).argmax()] if psnrs else self.method.default_weight
        self.used_weights.add(weight)
        self.used_default |= not psnrs
        return weight

    def describe_weights(self) -> dict[str, Any]:
        selection = f"chosen by PSNR on other subjects, from {self.source_option}"
        if self.used_default:
            selection = "the default for a scan without another subject; pass --validation to choose it"
        return {"weights": sorted(self.used_weights), "selection": selection}

    def reconstruct_batch(self, batch: Batch, weight: float) -> Array:
        return self.reconstruct(batch, _calibrate_batch(batch), weight)[0]

    def reconstruct_examples(self, scan_index: int, examples: Sequence[Any]) -> list[np.ndarray]:
        weights = [self.select_weight(scan_index, example.group) for example in examples]
        batches = (stack_examples([example]) for example in examples)
        return [np.asarray(images)[0] for images in map(self.reconstruct_batch, batches, weights)]
