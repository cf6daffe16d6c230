"""The measurement y = Ax + noise, as a function of real images (batch, H, W, C)."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops import arrays
from rcgan_jax.ops.arrays import compute_safe_sqrt, convert_to_channels, square_magnitude
from rcgan_jax.physics import Operator
from rcgan_jax.supn.distribution import LOG_2PI, sample_normal_like

# Relative to the RMS of y. Below this, the float32 rounding error of AᵀA/σ² exceeds the prior's precision.
MIN_RELATIVE_NOISE_STD = 1e-3


class Likelihood(struct.PyTreeNode):
    """A complex x has its real parts in the first half of the channels, and its imaginary parts in the second."""

    op: Operator
    y: Array
    noise_std: Array  # σ (batch,), of each real number in y
    measured_count: Array | None = None  # (batch,): how many real numbers y measures, if a fit may revise σ

    @classmethod
    def from_measurement(
        cls, op: Operator, y: Array, noise: Array | float, measured_count: Array | None = None
    ) -> Self:
        if len(shape := op.domain(y).shape) != 4:
            raise InputError(f"this method needs images of shape (batch, H, W, channels), and x is {shape}")
        rms = compute_safe_sqrt(arrays.compute_example_mean(square_magnitude(jax.lax.stop_gradient(y))))
        return cls(op, y, jnp.maximum(noise, MIN_RELATIVE_NOISE_STD * jnp.where(rms > 0, rms, 1)), measured_count)

    @property
    def noise_precision(self) -> Array:
        """1/σ², shaped to broadcast against images."""
        return self.noise_std[:, None, None, None] ** -2

    @property
    def entry_count(self) -> Array:
        """How many real numbers y holds."""
        return jnp.asarray(convert_to_channels(self.y)[0].size) if self.measured_count is None else self.measured_count

    def convert_to_image(self, channels: Array) -> Array:
        """Real channels as the x that the operator takes."""
        return arrays.convert_from_channels(channels, self.op.domain(self.y))  # type: ignore[arg-type]

    def back_project(self) -> Array:
        """Aᵀy."""
        return convert_to_channels(self.op.adjoint(self.y))

    def apply_normal(self, x: Array) -> Array:
        """AᵀAx."""
        return convert_to_channels(self.op.apply_normal(self.convert_to_image(x)))

    def sample_adjoint_noise(self, keys: Array) -> Array:
        """A sample of N(0, AᵀA) for each example's key."""
        scale = math.sqrt(2) if jnp.iscomplexobj(self.y) else 1.0
        return scale * convert_to_channels(self.op.adjoint(sample_normal_like(keys, self.y)))

    def compute_misfit(self, x: Array) -> Array:
        """‖Ax − y‖² of each example."""
        return square_magnitude(self.op.apply(self.convert_to_image(x)) - self.y).reshape(len(x), -1).sum(axis=1)

    def compute_log_density(self, x: Array) -> Array:
        """log p(y | x). Entries of y that the operator leaves empty add a constant."""
        log_normaliser = self.entry_count * (jnp.log(self.noise_std) + LOG_2PI / 2)
        return -self.compute_misfit(x) / (2 * self.noise_std**2) - log_normaliser

    def inflate_noise_std(self, misfit: Array) -> "Likelihood":
        """Raise σ to at least its maximum-likelihood estimate for `misfit`."""
        return self.replace(noise_std=jnp.maximum(self.noise_std, compute_safe_sqrt(misfit / self.entry_count.clip(1))))

    def update_noise_std(self, x: Array) -> "Likelihood":
        """Raise σ to match the misfit of a posterior sample `x`, which includes the operator's model error."""
        return self if self.measured_count is None else self.inflate_noise_std(self.compute_misfit(x))
