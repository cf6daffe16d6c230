"""A loaded run: its sampler and the problem that supplies its data."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rcgan_jax.data.partitioning import ExampleSets
from rcgan_jax.data.problem import Problem, Splits, TestRequest
from rcgan_jax.io import runs
from rcgan_jax.problems import build_problem
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.sampling.loading import load_with_description
from rcgan_jax.sampling.sampler import Sampler

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedRun:
    directory: epath.Path
    sampler: Sampler
    problem: Problem
    splits: Splits
    subjects: Splits

    def count_training_overlap(self, data: PathLike | None, axes: str) -> dict[str, int] | None:
        """Return `Problem.count_training_overlap`, and warn of any. An export records nothing of its data."""
        data_path = None if data is None else Path(data).expanduser()
        request = TestRequest(self.splits, data_path, axes=axes, subjects=self.subjects)
        overlap = self.problem.count_training_overlap(request) if self.splits else None
        for split, use in (("train", "training"), ("validation", "calibration")):
            if overlap and overlap[split]:
                message = "%s: %d of %d inputs are of subjects that were used for %s, so the scores are optimistic."
                logger.warning(
                    message, data or "The data", overlap[split], overlap["total"], use, extra={"subject": "The data"}
                )
        return overlap

    def load_test_sets(
        self, data: PathLike | None, truth: PathLike | None, acceleration: float | str | None, axes: str = ""
    ) -> tuple[str, ExampleSets]:
        data_path, truth_path = (None if path is None else Path(path).expanduser() for path in (data, truth))
        return self.problem.load_test_sets(TestRequest(self.splits, data_path, truth_path, acceleration, axes))


def load_run(
    run: PathLike,
    config: ConfigDict | None = None,
    adapt_steps: int = 0,
    overrides: Mapping[str, Any] | None = None,
    float32: bool = False,
) -> LoadedRun:
    """The arguments are those of `load`. `config` also supplies a user-defined problem."""
    directory = runs.find_run(run)
    sampler, description = load_with_description(directory, config, adapt_steps, overrides, float32)
    problem = build_problem(description.config, sampler.op)
    return LoadedRun(directory, sampler, problem, description.splits, description.subjects)
