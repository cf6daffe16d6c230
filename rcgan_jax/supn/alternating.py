"""The default fit: alternate between the image and the latents, then compute the exact posterior given the latents."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.linalg import solve_conjugate_gradient
from rcgan_jax.supn.exact import DEFAULT_TOLERANCE, ExactPosterior, PosteriorPrecision, ProbeStatistics
from rcgan_jax.supn.factor import IMAGE_AXES
from rcgan_jax.supn.likelihood import Likelihood
from rcgan_jax.supn.prior import Prior

ROUND_TOLERANCE = 0.02  # loose, because each round's sample is only an input to the encoder


@dataclass(frozen=True)
class Alternating:
    """Each round draws an image from p(x | z, y) and encodes it. z is the average over the second half of the rounds.

    Encoding the posterior's mean instead, which is smoother than any true image, would give too narrow a prior.
    """

    rounds: int = 12
    tolerance: float = DEFAULT_TOLERANCE

    def __post_init__(self) -> None:
        if self.rounds < 1 or not 0 < self.tolerance < 1:
            raise InputError(f"{self}: rounds must be at least 1, and tolerance between 0 and 1")

    def __call__(self, prior: Prior, likelihood: Likelihood) -> ExactPosterior:
        probes = ProbeStatistics.from_likelihood(likelihood)

        def run_round(state: tuple[Array, ...], index: Array) -> tuple[tuple[Array, ...], None]:
            x, z, average, noise_std = state
            decoded = prior.decode(z)
            precision = PosteriorPrecision.from_prior(decoded, likelihood.replace(noise_std=noise_std), probes)
            # All examples use one key, so that a fit does not depend on its index in the batch.
            keys = jnp.broadcast_to(jax.random.fold_in(jax.random.key(1), index), len(x))
            rhs = precision.compute_log_posterior_gradient(decoded, x) + precision.sample_noise(keys)
            x += precision.solve_system(rhs, ROUND_TOLERANCE)
            z = prior.encode(x)[0]
            average += (z - average) / jnp.maximum(index - self.rounds // 2 + 1, 1)
            return (x, z, average, likelihood.update_noise_std(x).noise_std), None

        # Encode the back-projection, unless it has unmeasured pixels, which the encoder would treat as image content.
        x = solve_conjugate_gradient(likelihood.apply_normal, likelihood.back_project(), iteration_count=1)
        z = prior.encode(x)[0] * jnp.all(probes.diagonal > 0, axis=IMAGE_AXES)[:, None]
        initial_state: tuple[Array, ...] = (x, z, z, likelihood.noise_std)
        (x, _, z, noise_std), _ = jax.lax.scan(run_round, initial_state, jnp.arange(self.rounds))
        likelihood = likelihood.replace(noise_std=noise_std)
        return ExactPosterior.from_prior(prior.decode(z), likelihood, self.tolerance, probes, x)
