"""A problem of your own: inpainting where the hidden centre holds a horizontal or a vertical bar, equally often.

rcgan-jax train --config examples/two_bars.py --workdir runs/bars
"""

import numpy as np
from ml_collections import ConfigDict
from rcgan_jax.configs import base

from rcgan_jax.batch import Batch
from rcgan_jax.data.problem import Problem
from rcgan_jax.physics import Masking

SEEN = np.pad(np.zeros((8, 8), np.float32), 4, constant_values=1)[..., None]  # (16, 16, 1)
BAR = np.pad(np.ones((2, 8), np.float32), ((7, 7), (4, 4)))


class TwoBars(Problem):
    def training_size(self) -> int:
        return 10_000

    def training_example(self, index: int, rng: np.random.Generator) -> Batch:
        bar = BAR if rng.random() < 0.5 else BAR.T
        return Batch(np.maximum(bar, np.float32(rng.uniform(0, 0.3)))[..., None], Masking(SEEN))

    def validation_set(self) -> list[Batch]:
        return [self.training_example(index, np.random.default_rng(index)) for index in range(128)]


def get_config() -> ConfigDict:
    config = base.get_config()
    config.problem = TwoBars
    config.generator.update(stages=1, solver_steps=1)
    # Per-pixel moments cannot distinguish two bars from their noisy average; pcaGAN's eigenvector loss can.
    config.loss.eigen.update(components=1, every=2, weight=2e-3, values_from=10**9)
    config.loss.adversarial = ((0, 0.003),)
    config.train.update(steps=800, batch_size=8)
    return config
