"""Training from measurements alone."""

from functools import partial
from typing import Any

from jax import Array

from rcgan_jax.batch import Batch
from rcgan_jax.losses.dual_domain import DualDomainLoss
from rcgan_jax.methods.base import Method


class DualDomain(Method):
    scalar_names = ("loss", "measurement", "image", "gradient_norm")
    requires_ground_truth = False
    draws_samples = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.objective = DualDomainLoss.from_config(self.config)

    def compute_loss(self, params: Any, keys: Array, batch: Batch) -> dict[str, Array]:
        network = partial(self.generator.apply, {"params": params})
        return self.objective(network, keys, batch.compute_measurement(), batch.op)
