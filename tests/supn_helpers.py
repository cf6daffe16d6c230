"""Helpers for the SUPN tests, mainly dense counterparts of the sparse Gaussian, written from its definition."""

import itertools

import jax
import numpy as np
import pytest

from rcgan_jax.supn import SparseFactor, SparseGaussian, stencil


@pytest.fixture(autouse=True, scope="module")
def disable_xla_optimisations():
    """For modules whose arrays are so small that XLA's optimisations take longer than they save."""
    previous_value = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", previous_value)


def make_random_gaussian(shape, radius, batch=(), seed=0):
    rng = np.random.default_rng(seed)
    taps = len(stencil(radius, shape[-1]))
    mean, log_diagonal = rng.standard_normal((2, *batch, *shape), np.float32)
    weights = rng.standard_normal((*batch, taps, *shape), np.float32) * 0.5 / (taps + 1) ** 0.5
    return SparseGaussian(mean, SparseFactor(0.3 * log_diagonal, weights))


def iterate_factor_entries(shape, radius):
    """U's off-diagonal entries: (index into the weights, row, column)."""
    offsets = [(0, b, 0) for b in range(1, radius + 1)]
    offsets += [(a, b, 0) for a in range(1, radius + 1) for b in range(-radius, radius + 1)]
    offsets += [(0, 0, d) for d in range(1, shape[2])]
    for (k, offset), entry in itertools.product(enumerate(offsets), np.ndindex(shape)):
        neighbour = np.add(entry, offset)
        if (neighbour >= 0).all() and (neighbour < shape).all():
            yield (k, *entry), np.ravel_multi_index(entry, shape), np.ravel_multi_index(neighbour, shape)


def make_dense_factor(factor, radius):
    shape = factor.log_diagonal.shape[-3:]
    weights = np.asarray(factor.weights).reshape(-1, *shape)
    matrix = np.diag(np.exp(np.asarray(factor.log_diagonal, float)).ravel())
    for index, row, column in iterate_factor_entries(shape, radius):
        matrix[row, column] = weights[index]
    return matrix
