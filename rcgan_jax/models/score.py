"""A score-based prior as a generator: each sample is one run of a sampler."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.models.diffusion import AnnealedSampler
from rcgan_jax.models.generator import Generator
from rcgan_jax.models.prior_space import PriorSpace, make_prior_space
from rcgan_jax.models.trunk_head import Stage
from rcgan_jax.ops.backend import get_network_dtype
from rcgan_jax.ops.fusion import materialise_array
from rcgan_jax.ops.random import fold_in_keys, sample_normal
from rcgan_jax.physics import Operator

IMAGE_STD = 0.5
# The normal distribution of log σ in training: σ is in [0.003, 3] within two standard deviations.
LOG_SIGMA_MEAN, LOG_SIGMA_STD = -2.3, 1.7
SIGMA_STREAM, NOISE_STREAM, SAMPLER_STREAM = range(3)


def _compute_output_scale(sigma: Array) -> Array:
    return sigma * IMAGE_STD / jnp.hypot(sigma, IMAGE_STD)


class Denoiser(nn.Module):
    """The trunk's U-Nets, scaled as in Karras et al. (2022), so that inputs and outputs are of order one at every σ."""

    widths: tuple[int, ...]
    stages: int

    @nn.compact
    def __call__(self, x: Array, sigma: Array) -> Array:
        sigma = jnp.broadcast_to(sigma, (len(x), 1, 1, 1))
        input_std, hidden_states = jnp.hypot(sigma, IMAGE_STD), [jnp.zeros((), get_network_dtype())] * len(self.widths)
        # At low σ the noise is a small part of x, so the network also gets a high-pass filtered x / σ.
        neighbour_mean = sum(jnp.roll(x, shift, axis) for shift in (1, -1) for axis in (1, 2)) / 4
        detail = materialise_array(jnp.arcsinh((x - neighbour_mean) / sigma))
        inputs = jnp.concatenate([x / input_std, detail], axis=-1).astype(get_network_dtype())
        for _ in range(self.stages):
            output, hidden_states = Stage(self.widths, x.shape[-1])(inputs, jnp.log(sigma) / 2 + 1, hidden_states)
        return (IMAGE_STD / input_std) ** 2 * x + _compute_output_scale(sigma) * output


class ScoreGenerator(Generator):
    """For multicoil MRI if it has `virtual_coils`; otherwise for any operator on images of order one."""

    denoiser: Denoiser
    sampler: AnnealedSampler
    virtual_coils: int | None = None
    noise: float = 0.0  # σ of each real number in y; MRI estimates its own
    supports_variable_size = True

    def encode(self, y: Array, op: Operator) -> PriorSpace:
        return make_prior_space(y, op, self.virtual_coils, self.noise)

    def decode(self, context: PriorSpace, keys: Array) -> Array:
        denoiser, variables = self.denoiser.unbind()
        denoise: Any = partial(denoiser.apply, variables)
        image = self.sampler(denoise, context.likelihood, fold_in_keys(keys, SAMPLER_STREAM))
        return context.map_from_prior(image, keys)

    def compute_loss(self, x: Array, y: Array, op: Operator, keys: Array) -> Array:
        """Denoising score matching. `y` only determines the prior space."""
        image = jax.lax.stop_gradient(self.encode(y, op).map_to_prior(x))
        sigma = jnp.exp(LOG_SIGMA_MEAN + LOG_SIGMA_STD * sample_normal(fold_in_keys(keys, SIGMA_STREAM), (1, 1, 1)))
        noisy = image + sigma * sample_normal(fold_in_keys(keys, NOISE_STREAM), image.shape[1:])
        return jnp.mean(((self.denoiser(noisy, sigma) - image) / _compute_output_scale(sigma)) ** 2)


def build_score_generator(widths: tuple[int, ...], stages: int, sampler: dict[str, Any], **options: Any) -> Generator:
    return ScoreGenerator(Denoiser(widths, stages), AnnealedSampler(**sampler), **options)
