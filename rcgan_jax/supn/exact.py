"""The exact posterior of a Gaussian prior under a linear measurement, through conjugate gradients."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rcgan_jax.ops.arrays import square_magnitude
from rcgan_jax.ops.linalg import solve_to_tolerance
from rcgan_jax.supn.banded import BandedMatrix
from rcgan_jax.supn.distribution import ImageGaussian, SparseGaussian, sample_normal_like
from rcgan_jax.supn.factor import IMAGE_AXES
from rcgan_jax.supn.likelihood import Likelihood

DEFAULT_TOLERANCE = 1e-3
PROBE_COUNT = 16
SPATIAL_AXES = (1, 2)

_compute_rfft = partial(jnp.fft.rfft2, axes=SPATIAL_AXES, norm="ortho")


class ProbeStatistics(NamedTuple):
    """Estimates of AᵀA from random probes, which let the preconditioner work with any operator."""

    diagonal: Array  # of AᵀA
    adjoint_noise: Array  # (PROBE_COUNT, batch, H, W, C), from N(0, AᵀA)
    white_noise: Array  # the same shape, from N(0, I)

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood) -> "ProbeStatistics":
        template = likelihood.back_project()

        def run_probe(key: Array) -> tuple[Array, Array, Array]:
            white_keys, adjoint_keys = (jnp.broadcast_to(key, len(template)) for key in jax.random.split(key))
            white = sample_normal_like(white_keys, template)
            signs = jnp.sign(white)
            return signs * likelihood.apply_normal(signs), likelihood.sample_adjoint_noise(adjoint_keys), white

        estimates, noise, white = jax.lax.map(run_probe, jax.random.split(jax.random.key(0), PROBE_COUNT))
        # The estimates are exact for a pixel mask and noisy for a k-space mask: shrink by the fraction that is noise.
        diagonal = estimates.mean(axis=0)
        mean, variance = (moment(diagonal, axis=IMAGE_AXES, keepdims=True) for moment in (jnp.mean, jnp.var))
        error = estimates.var(axis=0, ddof=1).mean(axis=IMAGE_AXES, keepdims=True) / PROBE_COUNT
        signal_fraction = jnp.maximum(1 - error / jnp.maximum(variance, 1e-30), 0)
        return jax.lax.stop_gradient(cls(jnp.maximum(mean + signal_fraction * (diagonal - mean), 0), noise, white))


class PosteriorPrecision(struct.PyTreeNode):
    """Λ = UᵀU + AᵀA/σ², preconditioned by Jacobi scaling and then by the Fourier spectrum of the scaled matrix."""

    upper: BandedMatrix
    lower: BandedMatrix
    likelihood: Likelihood
    jacobi_scale: Array  # diag(Λ)^(−1/2)
    spectrum: Array

    @classmethod
    def from_prior(cls, prior: SparseGaussian, likelihood: Likelihood, probes: ProbeStatistics) -> "PosteriorPrecision":
        upper = prior.factor.build_matrix()
        lower = upper.transpose_matrix()
        prior_diagonal = jnp.sum(lower.bands**2, axis=0).reshape(prior.mean.shape)
        scale = jax.lax.rsqrt(prior_diagonal + likelihood.noise_precision * probes.diagonal)
        parts = (lower.apply_matrix(probes.white_noise), jnp.sqrt(likelihood.noise_precision) * probes.adjoint_noise)
        spectrum = jnp.mean(square_magnitude(jax.vmap(_compute_rfft)(scale * sum(parts))), axis=0)
        return cls(upper, lower, likelihood, scale, spectrum)

    def apply_matrix(self, v: Array) -> Array:
        prior_term = self.lower.apply_matrix(self.upper.apply_matrix(v))
        return prior_term + self.likelihood.noise_precision * self.likelihood.apply_normal(v)

    def compute_log_posterior_gradient(self, prior: SparseGaussian, x: Array) -> Array:
        """The log-posterior's gradient at `x`, which is Λ(mean − x)."""
        data = self.likelihood.back_project() - self.likelihood.apply_normal(x)
        return self.lower.apply_matrix(self.upper.apply_matrix(prior.mean - x)) + self.likelihood.noise_precision * data

    def sample_noise(self, keys: Array) -> Array:
        """A sample of N(0, Λ): Uᵀε + Aᵀε′/σ. `keys` is one key, or one for each example."""
        keys = keys if keys.ndim else jax.random.split(keys, len(self.jacobi_scale))
        prior_keys, data_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        data = jnp.sqrt(self.likelihood.noise_precision) * self.likelihood.sample_adjoint_noise(data_keys)
        return self.lower.apply_matrix(sample_normal_like(prior_keys, self.jacobi_scale)) + data

    def solve_system(self, rhs: Array, tolerance: float) -> Array:
        """Return Λ⁻¹·rhs. A gradient costs one more solve."""

        def precondition(residual: Array) -> Array:
            filtered = _compute_rfft(self.jacobi_scale * residual) / self.spectrum
            return self.jacobi_scale * jnp.fft.irfft2(filtered, residual.shape[1:3], SPATIAL_AXES, "ortho")

        solve = partial(solve_to_tolerance, precondition=precondition, tolerance=tolerance)
        return jax.lax.custom_linear_solve(self.apply_matrix, rhs, solve, symmetric=True)


class ExactPosterior(ImageGaussian):
    """N(mean, std_scale²·Λ⁻¹) for a batch of measurements."""

    precision: PosteriorPrecision
    std_scale: Array | float = 1.0
    tolerance: float = struct.field(pytree_node=False, default=DEFAULT_TOLERANCE)

    @classmethod
    def from_prior(
        cls,
        prior: SparseGaussian,
        likelihood: Likelihood,
        tolerance: float = DEFAULT_TOLERANCE,
        probes: ProbeStatistics | None = None,
        initial_estimate: Array | None = None,
    ) -> "ExactPosterior":
        """`probes` of the same operator and an `initial_estimate` of the mean only save time."""
        probes = probes or ProbeStatistics.from_likelihood(likelihood)
        precision = PosteriorPrecision.from_prior(prior, likelihood, probes)
        x = prior.mean if initial_estimate is None else initial_estimate
        mean = x + precision.solve_system(precision.compute_log_posterior_gradient(prior, x), tolerance)
        return cls(mean, precision, 1.0, tolerance)

    def sample_residual(self, keys: Array) -> Array:
        return self.std_scale * self.precision.solve_system(self.precision.sample_noise(keys), self.tolerance)

    @jax.jit
    def covariance_times(self, v: Array) -> Array:
        return self.std_scale**2 * self.precision.solve_system(v, self.tolerance)

    def scale_distribution(self, scale: Array) -> Self:
        return self.replace(mean=scale * self.mean, std_scale=scale * self.std_scale)
