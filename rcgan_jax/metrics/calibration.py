"""Calibration metrics. `truth` is (batch, ...) and `samples` is (batch, P, ...)."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.arrays import compute_example_mean

GAIN_SAMPLE_COUNT = 8
COVERAGE_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
STD_BIN_EDGES = np.logspace(-4, 1, 21)


def compute_ideal_gain_db(p: int = GAIN_SAMPLE_COUNT) -> float:
    """Return the gain of a p-sample average over one sample for the true posterior: E₁/E_P = 2P/(P+1) (E.16)."""
    return 10 * math.log10(2 * p / (p + 1))


def compute_mse_of_average(truth: Array, samples: Array, p: int) -> Array:
    """Each example's E_p: the squared error of a p-sample average, in the mean over every choice of p samples."""
    drawn = samples.shape[1]
    if drawn < max(p, 2):
        raise InputError(f"the error of {p} samples' average needs at least {max(p, 2)} samples, got {drawn}")
    return compute_example_mean((truth - samples.mean(axis=1)) ** 2 + (1 / p - 1 / drawn) * samples.var(axis=1, ddof=1))


def gain_db(truth: Array, samples: Array, p: int = GAIN_SAMPLE_COUNT) -> Array:
    """E₁/E_p in dB, with errors pooled over the batch. Pass magnitudes: the identity fails if they are taken later."""
    single_error, average_error = (compute_mse_of_average(truth, samples, count).sum() for count in (1, p))
    return 10 * jnp.log10(single_error / average_error)


def coverage(truth: Array, samples: Array, level: float = 0.9) -> Array:
    """Return (batch, ...): the fraction of the truth's rank that lies in the samples' central `level` interval.

    P samples cut the line into P + 1 equally likely gaps. A gap that the interval's end divides counts in part, so a
    true sampler scores `level` on average, which sample quantiles do only for large P.
    """
    return compute_coverage_curve(truth, samples, [level])[0]


def compute_coverage_curve(truth: Array, samples: Array, levels: Sequence[float] = COVERAGE_LEVELS) -> Array:
    """Return (levels, batch, ...): `coverage` at each level."""
    level = max(levels)
    gaps, tail = samples.shape[1] + 1, (1 - level) / 2
    if gaps * tail < 1 - 1e-9:
        min_count = math.ceil(1 / tail - 1 - 1e-9)
        raise InputError(f"a {level:.0%} interval needs at least {min_count} samples, got {gaps - 1}")
    low = jnp.sum(samples < truth[:, None], axis=1) / gaps
    high = (jnp.sum(samples <= truth[:, None], axis=1) + 1) / gaps
    tails = (1 - np.reshape(levels, (-1, *[1] * truth.ndim))) / 2
    return (high.clip(tails, 1 - tails) - low.clip(tails, 1 - tails)) / (high - low)


def bin_errors_by_std(truth: Array, samples: Array) -> Array:
    """Return (batch, 3, bins): the pixel count, variance and mean's squared error in each bin, over the pixel total."""
    variance = samples.var(axis=1, ddof=1).reshape(len(samples), -1)
    squared_error = ((truth - samples.mean(axis=1)) ** 2).reshape(variance.shape)
    bins = jax.nn.one_hot(jnp.sum(variance[..., None] > STD_BIN_EDGES**2, axis=-1), len(STD_BIN_EDGES) + 1)
    terms = jnp.stack([jnp.ones_like(variance), variance, squared_error], axis=1)
    return jnp.matmul(terms, bins, precision="highest") / variance.shape[1]


@jax.jit
def crps(truth: Array, samples: Array) -> Array:
    """Each example's continuous ranked probability score, E|x̂ − x| − E|x̂ − x̂′|/2, without bias in P."""
    p = samples.shape[1]
    distances = jax.lax.map(lambda one: compute_example_mean(jnp.abs(samples - one[:, None])), samples.swapaxes(0, 1))
    return compute_example_mean(jnp.abs(samples - truth[:, None])) - distances.sum(axis=0) / (2 * (p - 1))
