"""CFID and FID with their bootstrap, from feature statistics that are accumulated per block of subjects."""

from collections import defaultdict
from typing import Any

import numpy as np

from rcgan_jax.metrics.bootstrap import BootstrapEstimate, iterate_resamples
from rcgan_jax.metrics.frechet import FeatureStatistics

MAX_BLOCK_COUNT = 16  # each block holds its own covariance factors
REPLICATE_COUNT = 100  # each needs several SVDs


class FeatureBlocks:
    def __init__(self, block_count: int) -> None:
        self.block_count = block_count
        self.blocks: defaultdict[int, FeatureStatistics] = defaultdict(FeatureStatistics)

    def add_features(self, subjects: np.ndarray, x: np.ndarray, y: np.ndarray, samples: np.ndarray) -> None:
        """Add features (batch, [patches,] d) and (batch, P, [patches,] d). Each patch counts as an example."""
        indices = subjects % self.block_count
        for index in np.unique(indices):
            truth, measurement, draws = (a[indices == index] for a in (x, y, np.moveaxis(samples, 1, -2)))
            rows = (a.reshape(-1, *a.shape[x.ndim - 1 :]) for a in (truth, measurement, draws))
            self.blocks[int(index)].update(*rows)

    def get_state(self) -> list[list[Any]]:
        return [[index, block.get_state()] for index, block in self.blocks.items()]

    def merge_state(self, state: list[list[Any]]) -> None:
        for index, block_state in state:
            self.blocks[index].merge_state(block_state)

    def summarise_blocks(self) -> tuple[dict[str, Any], dict[str, BootstrapEstimate]]:
        """Return `FeatureStatistics.summary` and, for two or more blocks, the bootstrap of CFID and FID."""
        total, states = FeatureStatistics(), [self.blocks[index].get_state() for index in sorted(self.blocks)]
        for state in states:
            total.merge_state(state)
        summary = total.summary()
        if len(states) < 2:
            return summary, {}
        replicates = total.score_resamples(states, np.stack(list(iterate_resamples(len(states), REPLICATE_COUNT))))
        return summary, {key: BootstrapEstimate(summary[key], replicates[key], len(states)) for key in ("cfid", "fid")}
