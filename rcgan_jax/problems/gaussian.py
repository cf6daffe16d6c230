"""The linear Gaussian problem of the pcaGAN paper: half the entries of x ~ N(μ, Σ), observed with additive noise."""

from collections.abc import Iterable, Sequence
from typing import Any

import grain
import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data.problem import Problem, TestRequest
from rcgan_jax.errors import InputError
from rcgan_jax.physics import Masking, Operator


class GaussianProblem(Problem):
    def __init__(self, config: ConfigDict, operator: Operator | None = None) -> None:
        size, self.noise_variance = config.data.dimensions, config.data.noise_variance
        self.observed_mask = (np.arange(size) % 2).astype(np.float32)
        super().__init__(config, Masking(self.observed_mask))
        rng = np.random.default_rng(config.seed)
        self.mean = rng.standard_normal(size)
        eigenvectors = np.linalg.qr(rng.standard_normal((size, size)))[0]
        self.covariance_factor = eigenvectors * np.sqrt(np.abs(rng.standard_normal(size)) / 2)
        splits = (self._sample_pairs(rng, example_count) for example_count in config.data.examples)
        self.training_pairs, self.validation_pairs, self.test_pairs = splits

    def _sample_pairs(self, rng: Generator, example_count: int) -> tuple[np.ndarray, np.ndarray]:
        x = self.mean + rng.standard_normal((example_count, len(self.mean))) @ self.covariance_factor.T
        y = x * self.observed_mask + np.sqrt(self.noise_variance) * rng.standard_normal(x.shape)
        return x.astype(np.float32), y.astype(np.float32)

    def _make_examples(self, split: tuple[np.ndarray, np.ndarray]) -> Sequence[Batch]:
        (x, y), operator = split, Masking(self.observed_mask)
        return grain.MapDataset.range(len(x)).map(lambda index: Batch(x[index], operator, y[index]))

    def training_size(self) -> int:
        return len(self.training_pairs[0])

    def training_example(self, index: int, rng: Generator) -> Batch:
        return Batch(self.training_pairs[0][index], Masking(self.observed_mask), self.training_pairs[1][index])

    def validation_set(self) -> Sequence[Batch]:
        return self._make_examples(self.validation_pairs)[: self.config.validation.examples]

    def load_test_sets(self, request: TestRequest) -> tuple[str, Iterable[Sequence[Batch]]]:
        if request != TestRequest(request.splits):
            raise InputError(
                "the Gaussian problem draws its own test data; omit --data, --truth, --axes, --acceleration"
            )
        return "test", [self._make_examples(self.test_pairs)]

    def compute_posterior(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the exact posterior means (n, d) and their shared covariance (d, d)."""
        prior = self.covariance_factor @ self.covariance_factor.T
        cross = prior * self.observed_mask  # ΣAᵀ
        gain = cross @ np.linalg.inv(self.observed_mask[:, None] * cross + self.noise_variance * np.eye(len(prior)))
        return self.mean + (y - self.observed_mask * self.mean) @ gain.T, prior - gain @ cross.T

    def compute_exact_metrics(self, params: Any) -> dict[str, float]:
        """Compute the mean and covariance terms of the squared Wasserstein-2 distance from the affine `params`."""
        params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), params)
        y = self.test_pairs[1]
        means, covariance = self.compute_posterior(y)
        errors = y @ params["mean"]["kernel"] + params["mean"]["bias"] - means
        factor = params["factor"]["kernel"]  # Vᵀ
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        nuclear_norm = np.linalg.norm(factor @ (eigenvectors * np.sqrt(eigenvalues.clip(0))), "nuc")
        return {
            "w2_mean": float(np.mean(np.sum(errors**2, axis=1))),
            "w2_cov": float(np.trace(covariance) + np.sum(factor**2) - 2 * nuclear_norm),
        }
