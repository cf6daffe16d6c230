"""One estimate, trained on the true images: E2E-VarNet, and the baseline for self-supervision."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rcgan_jax import metrics
from rcgan_jax.batch import Batch
from rcgan_jax.errors import get_option
from rcgan_jax.methods.base import Method
from rcgan_jax.ops.arrays import square_magnitude

# Functions of the truth, the estimate, and the view that maps both to the scored image.
DISTANCES = {
    "l2": lambda x, estimate, view: square_magnitude(x - estimate),
    "ssim": lambda x, estimate, view: 1 - metrics.ssim(view(x), view(estimate)),
}


class Supervised(Method):
    scalar_names = ("loss", "gradient_norm")
    draws_samples = False

    def compute_loss(self, params: Any, keys: Array, batch: Batch) -> dict[str, Array]:
        y, distance = batch.compute_measurement(), get_option("loss.distance", self.config.loss.distance, DISTANCES)
        estimate = self.generator.apply({"params": params}, y, batch.op)
        return {"loss": jnp.mean(distance(batch.x, estimate, self.view(y, batch.op)))}
