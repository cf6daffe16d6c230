"""The affine generator of the Gaussian experiment."""

import flax.linen as nn
from jax import Array

from rcgan_jax.models.generator import Generator
from rcgan_jax.ops.random import sample_normal
from rcgan_jax.physics import Operator


class Linear(Generator):
    """x = Uy + b + Vz on vectors (batch, dimensions), so the samples' covariance is exactly VVᵀ."""

    dimensions: int

    def setup(self) -> None:
        self.mean = nn.Dense(self.dimensions, kernel_init=nn.initializers.zeros, precision="highest")
        self.factor = nn.Dense(self.dimensions, use_bias=False, precision="highest")

    def encode(self, y: Array, op: Operator) -> Array:
        return self.mean(y)

    def decode(self, context: Array, keys: Array) -> Array:
        return context + self.factor(sample_normal(keys, (self.dimensions,)))
