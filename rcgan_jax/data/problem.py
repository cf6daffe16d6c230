"""The interface of an inverse problem for training and evaluation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.config import TFDS_PREFIX
from rcgan_jax.errors import InputError
from rcgan_jax.physics import Operator, views
from rcgan_jax.runtime.filesystem import parse_path
from rcgan_jax.runtime.mesh import DataParallelMesh

VALIDATION_STREAM, TEST_STREAM, SIMULATION_STREAM = 1, 2, 3  # PRNG stream indices

Splits = dict[str, list[str]]


@dataclass(frozen=True)
class TestRequest:
    """The data options of an evaluation."""

    splits: Splits  # as the run recorded them
    data_path: Path | None = None
    truth_path: Path | None = None
    acceleration: float | str | None = None
    axes: str = ""
    subjects: Splits = field(default_factory=dict, compare=False)  # the subject keys that the run recorded

    def check_training_data(self, path: str) -> None:
        """Check that the training data at `path`, which contain the held-out split, are available."""
        if not self.splits:
            raise InputError("an export holds no data; name what to score with --data")
        if not (path.startswith(TFDS_PREFIX) or parse_path(path).exists()):
            raise InputError(f"the run's data are no longer at {path}; name what to score with --data")


class Problem:
    """Subclass this, write `training_example` and `validation_set`, and put the class in `config.problem`."""

    groups: tuple[str, ...] = ("all",)
    input_type: str | None = None  # what `sample` reads: "scan", "image" or "masked_image"
    has_ground_truth = True  # otherwise training examples have no x
    stored_splits: Splits | None = None  # of a resumed run; set before `prepare_data`
    view: views.View = staticmethod(views.make_plain_view)

    def __init__(self, config: ConfigDict, operator: Operator | None = None) -> None:
        self.config = config
        self.operator = operator  # shared by all examples, or None; a loaded run passes its stored operator

    def prepare_data(self) -> Splits:
        """Check and prepare the training and validation data. Return the names of the files in each split."""
        return {}

    def compute_data_digests(self) -> dict[str, str]:
        """Return a digest of each input of `prepare_data`, by name. A run resumes only while they are unchanged."""
        return {}

    def list_subject_keys(self) -> Splits:
        """Return keys that identify the subjects of each prepared split, for `TestRequest.subjects`."""
        return {}

    def training_size(self) -> int:
        """Return the number of training examples."""
        raise NotImplementedError

    def training_example(self, index: int, rng: Generator) -> Batch:
        """Return example `index` without a batch axis. Use only `rng` for randomness, so that runs resume exactly."""
        raise NotImplementedError

    def get_example_batch(self) -> Batch:
        """A training batch of one, for its shapes."""
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], self.training_example(0, np.random.default_rng(0)))

    def transform_batch(self, batch: Batch, step: int, layout: DataParallelMesh) -> Batch:
        """Apply on-device processing, such as simulation, to the training batch of `step`."""
        return batch

    def validation_set(self) -> Sequence[Batch]:
        """Return the validation examples, each without a batch axis."""
        raise NotImplementedError

    def load_test_sets(self, request: TestRequest) -> tuple[str, Iterable[Sequence[Batch]]]:
        """The split's name, and its examples in sets that each have one shape."""
        self.prepare_data()
        return "validation (used for calibration)", [self.validation_set()]

    def count_training_overlap(self, request: TestRequest) -> dict[str, int] | None:
        """Count the inputs to score ("total"), and those whose subject is in "train" or "validation", if known."""
        return None

    def compute_exact_metrics(self, params: Any) -> dict[str, float]:
        """Scores against the true posterior, where that is known, from the generator's `params`."""
        return {}
