"""Posterior samplers for a prior that is known by its denoiser, D(x, σ) = x + σ²∇log p_σ(x)."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.arrays import convert_to_channels
from rcgan_jax.ops.random import fold_in_keys, sample_normal
from rcgan_jax.supn.likelihood import Likelihood

Denoiser = Callable[[Array, Array], Array]  # of real images (batch, H, W, C) and one σ
SAMPLER_NAMES = ("langevin", "sde", "dps")


@dataclass(frozen=True)
class AnnealedSampler:
    """Anneals over geometric noise levels. `name` selects the update and the use of the measurement:

    - langevin (Jalal et al. 2021): Langevin steps, with the gradient of N(y; Ax, σ_y² + softness·σ²).
    - sde (Song et al. 2021): reverse-SDE and Langevin steps, each followed by a projection onto a noised y.
    - dps (Chung et al. 2023): reverse-SDE steps, with the gradient of that likelihood at D(x, σ), through D.
    """

    name: str
    levels: int
    highest: float
    lowest: float
    langevin_steps: int  # at each level
    step_size: float  # of a Langevin step, in σ²
    softness: float

    def __post_init__(self) -> None:
        if self.name not in SAMPLER_NAMES:
            raise InputError(f"generator.sampler.name is {self.name!r}; it must be one of {', '.join(SAMPLER_NAMES)}")
        if not (0 < self.lowest < self.highest and min(self.step_size, self.softness) > 0):
            raise InputError("generator.sampler needs 0 < lowest < highest, and a step_size and softness above 0")
        if self.langevin_steps < (self.name == "langevin"):
            raise InputError(f"generator.sampler.langevin_steps is {self.langevin_steps}, too few for {self.name}")
        # For an operator of norm 1, the curvature of the annealed log-density is at most this, in 1/σ².
        curvature = 1 + (self.name == "langevin") / self.softness
        if self.name != "dps" and self.step_size >= 2 / curvature:
            raise InputError(f"generator.sampler.step_size must be below {2 / curvature:.3g}, or the samples diverge")

    def _denoise_with_guidance(self, denoise: Denoiser, likelihood: Likelihood, x: Array, sigma: Array) -> Array:
        """x + σ² times the score, with the likelihood's unless `name` is "sde"."""
        if self.name == "sde":
            return denoise(x, sigma)
        if self.name == "dps":
            denoised, vjp = jax.vjp(lambda x: denoise(x, sigma), x)
            (gradient,) = vjp(likelihood.back_project() - likelihood.apply_normal(denoised))
            variance = sigma**2 / (1 + sigma**2)  # of x₀ given x, for a white prior of unit variance
        else:
            denoised, variance = denoise(x, sigma), sigma**2
            gradient = likelihood.back_project() - likelihood.apply_normal(x)
        return denoised + sigma**2 * gradient / (1 / likelihood.noise_precision + self.softness * variance)

    def __call__(self, denoise: Denoiser, likelihood: Likelihood, keys: Array) -> Array:
        """One sample for each example's key."""
        shape = jax.eval_shape(likelihood.back_project).shape[1:]
        # A step (sigma, rate, noise_std, next_sigma) is x += rate·(D − x) + noise_std·noise.
        schedule, sigmas = [], np.geomspace(self.highest, self.lowest, self.levels)
        for sigma, next_sigma in zip(sigmas, [*sigmas[1:], 0], strict=True):
            langevin = (sigma, self.step_size, np.sqrt(2 * self.step_size) * sigma, sigma)
            schedule += [langevin] * (0 if self.name == "dps" else self.langevin_steps)
            if self.name != "langevin" or not next_sigma:  # ancestral sampling, whose last step only denoises
                rate = 1 - (next_sigma / sigma) ** 2
                schedule.append((sigma, rate, next_sigma * np.sqrt(rate), next_sigma))

        def run_step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
            step_index, (sigma, rate, noise_std, next_sigma) = inputs
            noise, y_noise = sample_normal(fold_in_keys(keys, step_index), (2, *shape)).swapaxes(0, 1)
            x += rate * (self._denoise_with_guidance(denoise, likelihood, x, sigma) - x) + noise_std * noise
            if self.name == "sde":
                image = likelihood.convert_to_image(x - next_sigma * y_noise)
                x = next_sigma * y_noise + convert_to_channels(likelihood.op.project(image, likelihood.y))
            return x, None

        initial_x = self.highest * sample_normal(fold_in_keys(keys, len(schedule)), shape)
        return jax.lax.scan(run_step, initial_x, (jnp.arange(len(schedule)), jnp.array(schedule, jnp.float32)))[0]
