"""Training a score-based prior, by denoising."""

from typing import Any

from jax import Array

from rcgan_jax.batch import Batch
from rcgan_jax.methods.base import Method, make_example_keys


class ScoreMatching(Method):
    scalar_names = ("loss", "gradient_norm")
    draws_samples = True

    def init_params(self, key: Array, batch: Batch) -> Any:
        inputs = (batch.x, batch.compute_measurement(), batch.op, make_example_keys(key, batch))
        return self.generator.init(key, *inputs, method="compute_loss")["params"]

    def compute_loss(self, params: Any, keys: Array, batch: Batch) -> dict[str, Array]:
        inputs = (batch.x, batch.compute_measurement(), batch.op, keys)
        return {"loss": self.generator.apply({"params": params}, *inputs, method="compute_loss")}
