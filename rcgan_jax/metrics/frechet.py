"""Fréchet distances between sets of features: CFID and FID. Equation numbers are the rcGAN supplement's.

A covariance is held as a *factor*: any matrix A with AᵀA equal to it. Centred features over √n are one factor and
their triangular QR factor is another, so whole sets and streamed ones share the same arithmetic. The textbook route,
through the pseudo-inverse and square roots of covariances, squares the condition number and is wrong in float32.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from scipy.linalg import block_diag

from rcgan_jax.errors import MetricUnavailableError

MIN_EXAMPLES = 8  # the fewest for which the small-set rule leaves a component

_RANK_TOLERANCE = 1e-5  # singular values below this fraction of the largest are float32 rounding
_GRAM_ROUNDING = 3e-7  # the error in an entry of a float32 correlation matrix
_MIN_UNEXPLAINED_FRACTION = 1e-4  # Cholesky needs this fraction of each feature's variance unexplained by the others
_MAX_REGRESSION_ERROR = 1e-4  # the limit on the regression error, relative to that unexplained variance
_GRAM_RIDGE = 1e-12  # of each diagonal entry, above the rounding of a float64 Gram matrix
_GRAM_BLOCK_SIZE = 256
_CHUNK_ROWS = 2048


class CFID(NamedTuple):
    """The conditional Fréchet distance (F.6), its conditional-mean part (J.2) and its covariance part (J.3)."""

    total: Array
    mean: Array
    cov: Array


@jax.jit
def cfid(x: ArrayLike, y: ArrayLike, samples: ArrayLike) -> CFID:
    """CFID from features of the truth (n, d), the measurement (n, d') and the samples (n, P, d).

    Below n = 4d this favours a collapsed sampler: compare by `FeatureStatistics.summary` there.
    """
    x, y, samples = (jnp.asarray(a, jnp.float32) for a in (x, y, samples))
    _check_shapes(x.shape, y.shape, samples.shape)
    _check_example_count(len(x))
    x, average, residuals = _decompose_samples(x, samples, origin=x[0])
    offset = jnp.mean(x - average, axis=0)
    return _compute_cfid(offset, *map(_centre_features, (x, y, average)), residuals / len(x) ** 0.5)


@jax.jit
def fid(a: ArrayLike, b: ArrayLike) -> Array:
    """The Fréchet distance between features (n, d) and (m, d), with covariances divided by the row count."""
    a, b = jnp.asarray(a, jnp.float32), jnp.asarray(b, jnp.float32)
    if a.ndim != 2 or a.shape[1:] != b.shape[1:] or not a.shape[1]:
        raise ValueError(f"expected features of shapes (n, d) and (m, d), got {a.shape} and {b.shape}")
    _check_example_count(min(len(a), len(b)))
    offset = jnp.mean(a - a[0], axis=0) - jnp.mean(b - a[0], axis=0)
    return _compute_fid(offset, _centre_features(a), _centre_features(b))


class FeatureStatistics:
    """CFID and FID of a stream of batches, in memory that depends on the number of features alone.

    Batches are folded into triangular factors on the host, in float64, so no batch size compiles anything.
    """

    def __init__(self) -> None:
        self._example_count = 0
        self._shapes: tuple[tuple[int, ...], ...] = ()
        self._joint_factor = _RunningFactor()  # columns: 1, y, x, the samples' average
        self._residual_factor = _RunningFactor()

    def update(self, x: ArrayLike, y: ArrayLike, samples: ArrayLike) -> None:
        """Add features (batch, d), (batch, d') and (batch, P, d). With global arrays, every process must call this."""
        x, y, samples = (_gather_to_host(a) for a in (x, y, samples))
        _check_shapes(x.shape, y.shape, samples.shape)
        shapes = (x.shape[1:], y.shape[1:], samples.shape[1:])
        if self._example_count and shapes != self._shapes:
            raise ValueError(f"expected examples of shapes {self._shapes}, as in earlier batches, got {shapes}")
        if not all(np.isfinite(a).all() for a in (x, y, samples)):
            raise ValueError("the features contain NaN or infinity")
        if not len(x):
            return
        if not self._example_count:
            self._shapes, self._origin = shapes, (x[0].copy(), y[0].copy())
        x, average, residuals = _decompose_samples(x, samples, origin=self._origin[0])
        # With y first, its span is the factor's leading rows, which rounding to float32 cannot tilt.
        self._joint_factor.add_rows(np.hstack([np.ones((len(x), 1)), y - self._origin[1], x, average]))
        self._residual_factor.add_rows(residuals)
        self._example_count += len(x)

    def get_state(self) -> dict[str, Any]:
        """Return the statistics as plain arrays and lists, for `merge_state`."""
        if not self._example_count:
            return {}
        state = {"n": self._example_count, "shapes": list(map(list, self._shapes)), "origin": list(self._origin)}
        return state | {"joint": self._joint_factor.compute_factor(), "spread": self._residual_factor.compute_factor()}

    def merge_state(self, state: dict[str, Any]) -> None:
        """Add the examples of another instance, from its `get_state()`."""
        if not state:
            return
        if not self._example_count:
            self._shapes, self._origin = tuple(map(tuple, state["shapes"])), tuple(state["origin"])
        self._joint_factor.add_rows(self._shift_joint_factor(state))
        self._residual_factor.add_rows(state["spread"])
        self._example_count += state["n"]

    def summary(self) -> dict[str, Any]:
        """Return `cfid`, `cfid_mean`, `cfid_cov` and `fid`, with the sizes `n`, `P` and `dimensions`.

        With fewer than four examples per feature, the regression on y overfits and CFID rewards collapse. Both scores
        then use the leading n/8 principal components of the truth and of the measurement, and `reduced` is true.
        """
        n = self._example_count
        _check_example_count(n)
        p, d = self._shapes[2]
        joint, residuals = (factor.compute_factor() / n**0.5 for factor in (self._joint_factor, self._residual_factor))
        offset, x, y, average = _split_joint_factor(joint, d)
        x_axes, y_axes = _choose_axes(x, y, n)
        scores = _compute_scores(offset @ x_axes, x @ x_axes, y @ y_axes, average @ x_axes, residuals @ x_axes)
        return scores | {"n": n, "P": p, "dimensions": x_axes.shape[1], "reduced": _is_small_set(x, y, n)}

    def score_resamples(self, states: Sequence[dict[str, Any]], counts: np.ndarray) -> dict[str, np.ndarray]:
        """Return `summary`'s four scores for each row of `counts` (resamples, len(states)), on its principal axes.

        `states` partition this instance's examples, and a row gives the number of copies of each state.
        """
        _, x, y, _ = _split_joint_factor(self._joint_factor.compute_factor(), self._shapes[0][0])
        x_axes, y_axes = _choose_axes(x, y, self._example_count)
        projection = block_diag(1, y_axes, x_axes, x_axes)
        joints = [np.linalg.qr(self._shift_joint_factor(state) @ projection, mode="r") for state in states]
        residuals = [np.linalg.qr(state["spread"] @ x_axes, mode="r") for state in states]
        distinct_counts, indices = np.unique(counts, axis=0, return_inverse=True)
        scores = []
        for row in distinct_counts:
            weights = row / (row @ [state["n"] for state in states])
            parts = _split_joint_factor(_combine_factors(joints, weights), x_axes.shape[1])
            scores.append(_compute_scores(*parts, _combine_factors(residuals, weights)))
        return {key: np.array([score[key] for score in scores])[indices.ravel()] for key in scores[0]}

    def _shift_joint_factor(self, state: dict[str, Any]) -> np.ndarray:
        x_shift, y_shift = map(np.subtract, state["origin"], self._origin)
        return state["joint"] + state["joint"][:, :1] * np.hstack([0, y_shift, x_shift, x_shift])


def _split_joint_factor(joint: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean of x - average, and a joint factor of the centred x, y and average."""
    # Eliminating the column of ones leaves the means in the first row and centres the other rows.
    _, x_mean, average_mean = np.split(joint[0, 1:] / joint[0, 0], [-2 * d, -d])
    y, x, average = np.split(joint[1:, 1:], [-2 * d, -d], axis=1)
    return x_mean - average_mean, x, y, average


def _is_small_set(x: np.ndarray, y: np.ndarray, n: int) -> bool:
    return n < 4 * max(x.shape[1], y.shape[1])


def _choose_axes(x: np.ndarray, y: np.ndarray, n: int) -> list[np.ndarray]:
    return [_compute_principal_axes(a, n // 8) if _is_small_set(x, y, n) else np.eye(a.shape[1]) for a in (x, y)]


def _combine_factors(factors: Sequence[Any], weights: np.ndarray) -> np.ndarray:
    """A triangular factor of Σ weight·AᵀA. Gram matrices are accurate in float64, and faster than QR."""
    gram = np.asarray(sum(weight * (a.T @ a) for a, weight in zip(factors, weights, strict=True) if weight))
    energy = np.diag(gram)
    return np.linalg.cholesky(gram + np.diag(_GRAM_RIDGE * energy + (energy == 0))).T * (energy > 0)


def _compute_scores(*factors: np.ndarray) -> dict[str, Any]:
    offset, x, y, average, residuals = (a.astype(np.float32) for a in factors)
    total, mean, cov = map(float, _compute_cfid(offset, x, y, average, residuals))
    distance = float(_compute_fid(offset, x, np.vstack([average, residuals])))
    return {"cfid": total, "cfid_mean": mean, "cfid_cov": cov, "fid": distance}


class _RunningFactor:
    """The QR factor of all the rows added. They are folded in by fixed blocks, so batching cannot change the result."""

    def __init__(self) -> None:
        self._factor_blocks: list[np.ndarray] = []
        self._pending_rows: list[np.ndarray] = []

    def add_rows(self, rows: np.ndarray) -> None:
        self._pending_rows.append(rows)
        block = max(rows.shape[1], 256)
        while sum(map(len, self._pending_rows)) >= block:
            head, tail = np.split(np.vstack(self._pending_rows), [block])
            self._factor_blocks, self._pending_rows = [self._factorise_blocks([head])], [tail]

    def compute_factor(self) -> np.ndarray:
        return self._factorise_blocks(self._pending_rows)

    def _factorise_blocks(self, blocks: list[np.ndarray]) -> np.ndarray:
        return np.asarray(np.linalg.qr(np.vstack(self._factor_blocks + blocks), mode="r"))


def _gather_to_host(a: ArrayLike) -> np.ndarray:
    if isinstance(a, Array) and not a.is_fully_addressable:
        a = multihost_utils.process_allgather(a, tiled=True)
    return np.asarray(a, np.float64)


def _compute_principal_axes(factor: np.ndarray, count: int) -> np.ndarray:
    """The leading axes, as columns. Those beyond the rank are zero, to exclude rounding error."""
    _, s, vt = np.linalg.svd(factor, full_matrices=False)
    return (vt.T * (s > _RANK_TOLERANCE * s[0]))[:, :count]


def _check_shapes(x: tuple[int, ...], y: tuple[int, ...], samples: tuple[int, ...]) -> None:
    if (len(x), len(y), len(samples)) != (2, 2, 3) or x[0] != y[0] or samples[::2] != x or 0 in y[1:] + samples[1:]:
        raise ValueError(f"expected features of shapes (n, d), (n, d') and (n, P, d), got {x}, {y} and {samples}")


def _check_example_count(n: int) -> None:
    if n < MIN_EXAMPLES:
        raise MetricUnavailableError(f"a Fréchet distance needs at least {MIN_EXAMPLES} examples, got {n}")


def _decompose_samples(x: Any, samples: Any, origin: Any) -> tuple[Any, Any, Any]:
    """The truth and the samples' average (n, d) about `origin`, and the samples' residuals over √P, (nP, d).

    The residuals sum to zero for each y, so they bypass the regression and y need not be repeated P times.
    """
    _, p, d = samples.shape
    samples = samples - origin
    average = samples.mean(axis=1)
    residuals = (samples - average[:, None]).reshape(-1, d) / p**0.5
    return x - origin, average, residuals if p > 1 else residuals[:0]


def _centre_features(a: Array) -> Array:
    a = a - a[0]  # makes a constant feature exactly zero, which subtracting a rounded mean would not
    return (a - a.mean(axis=0)) / len(a) ** 0.5


@jax.jit
def _compute_fid(offset: Array, a: Array, b: Array) -> Array:
    return jnp.sum(offset**2) + _compute_bures_distance(jnp.linalg.qr(a, mode="r"), jnp.linalg.qr(b, mode="r"))


@jax.jit
def _compute_cfid(offset: Array, x: Array, y: Array, average: Array, residuals: Array) -> CFID:
    """(F.6) from the difference of the means (d,), a joint factor [x, y, average], and a factor of the residuals."""
    factors = (x, y, average, residuals)
    with jax.default_matmul_precision("highest"):
        if len(x) < x.shape[1] + y.shape[1]:  # the residuals cannot have full rank
            result = _condition_by_qr(*factors)
        else:
            is_accurate, cholesky_result = _condition_by_cholesky(*factors)
            result = jax.lax.cond(is_accurate, lambda: cholesky_result, lambda: _condition_by_qr(*factors))
    mean, cov = jnp.sum(offset**2) + result[0], _compute_bures_distance(*result[1:])
    return CFID(mean + cov, mean, cov)


def _condition_by_qr(x: Array, y: Array, average: Array, residuals: Array) -> tuple[Array, Array, Array]:
    """Regress on y, at any rank: the energy of x - average that y explains, and factors of Σxx|y and Σx̂x̂|y."""
    length = jnp.linalg.norm(y, axis=0)
    u, s, _ = jnp.linalg.svd(y / jnp.where(length > 0, length, 1), full_matrices=False)
    u = u * (s > _RANK_TOLERANCE * s[0])
    x_residual, average_residual = (a - u @ (u.T @ a) for a in (x, average))
    samples_given_y = jnp.linalg.qr(jnp.vstack([average_residual, residuals]), mode="r")
    return jnp.sum((u.T @ (x - average)) ** 2), jnp.linalg.qr(x_residual, mode="r"), samples_given_y


def _condition_by_cholesky(x: Array, y: Array, average: Array, residuals: Array) -> tuple[Array, tuple[Array, ...]]:
    """Whether the features are conditioned well enough for Gram matrices, and `_condition_by_qr`'s result if so.

    Large matrix products run several times faster than QR. Residuals are formed explicitly, not as differences of
    covariances, so that an error in the regression enters only at second order.
    """
    chunks = [_split_into_chunks(a) for a in (x, y, x - average)]
    y_gram, x_cross, error_cross = _sum_over_chunks(lambda x, y, e: (_compute_gram(y), x @ y.T, e @ y.T), *chunks)
    y_energy = jnp.diag(y_gram)
    _, inverse = _factorise_gram(y_gram, y_energy)
    y_inflation = y_energy * _sum_column_squares(inverse.T)  # the variance inflation factors
    x_weights, error_weights = (cross @ inverse @ inverse.T for cross in (x_cross, error_cross))  # (d, d')

    def compute_residual_grams(x: Array, y: Array, error: Array) -> tuple[Array, Array, Array]:
        x_residual, error_fit = x - x_weights @ y, error_weights @ y
        return _compute_gram(x_residual), _compute_gram(x_residual - (error - error_fit)), jnp.sum(error_fit**2)

    def factorise_and_check(gram: Array, energy: Array, weights: Array) -> tuple[Array, Array]:
        factor, inverse = _factorise_gram(gram, energy)
        # The energy that rounded weights leave in each residual, which is indistinguishable from conditional variance.
        rounding_energy = _GRAM_ROUNDING**2 * y_inflation.sum() * (weights**2 @ y_energy)
        min_energy = jnp.maximum(_MIN_UNEXPLAINED_FRACTION * energy, rounding_energy / _MAX_REGRESSION_ERROR)
        return factor, jnp.all(min_energy * _sum_column_squares(inverse.T) < 1)

    x_gram, average_gram, fit_energy = _sum_over_chunks(compute_residual_grams, *chunks)
    explained = 2 * jnp.sum(error_weights * error_cross) - fit_energy  # stationary in the weights
    x_given_y, x_valid = factorise_and_check(x_gram, _sum_column_squares(x), x_weights)
    samples_gram = average_gram + _sum_over_chunks(_compute_gram, _split_into_chunks(residuals))
    samples_energy = _sum_column_squares(average) + _sum_column_squares(residuals)
    samples_given_y, samples_valid = factorise_and_check(samples_gram, samples_energy, x_weights - error_weights)
    is_accurate = jnp.all(_MIN_UNEXPLAINED_FRACTION * y_inflation < 1) & x_valid & samples_valid  # false for NaN too
    return is_accurate, (jnp.maximum(explained, 0), x_given_y, samples_given_y)


def _factorise_gram(gram: Array, energy: Array) -> tuple[Array, Array]:
    """The upper factor of a Gram matrix and its inverse, skipping features without energy. NaN if it is singular."""
    zero_mask = jnp.diag(energy == 0)
    factor = jnp.linalg.cholesky(gram + zero_mask, upper=True)
    return factor - zero_mask, solve_triangular(factor, jnp.eye(len(gram), dtype=gram.dtype))


def _split_into_chunks(a: Array) -> Array:
    """Rows (n, d) as zero-padded chunks (k, d, m), which stay in cache and suit XLA's fastest CPU product, A @ Bᵀ."""
    count = len(a) // _CHUNK_ROWS + 1
    return jnp.pad(a, ((0, -len(a) % count), (0, 0))).reshape(count, -1, a.shape[1]).mT


def _sum_over_chunks(function: Callable[..., Any], *chunks: Array) -> Any:
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *(a[0] for a in chunks)))
    return jax.lax.scan(lambda total, chunk: (jax.tree.map(jnp.add, total, function(*chunk)), None), zeros, chunks)[0]


def _compute_gram(a: Array) -> Array:
    """AAᵀ, computing only the blocks on and above the diagonal."""
    if len(a) <= _GRAM_BLOCK_SIZE:
        return a @ a.T
    top, bottom = jnp.array_split(a, 2)
    corner = top @ bottom.T
    return jnp.block([[_compute_gram(top), corner], [corner.T, _compute_gram(bottom)]])


def _sum_column_squares(a: Array) -> Array:
    return jnp.sum(a**2, axis=0)


def _compute_procrustes_residual(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """A - QB for the best rotation Q, and the left singular vectors and singular values of ABᵀ.

    Q is held as I + K. For close factors K is small, and so rounds little beside their difference.
    """
    b = b * jnp.where(jnp.sum(a * b, axis=1, keepdims=True) < 0, -1, 1)  # the signs of a factor's rows are arbitrary
    u, s, vt = jnp.linalg.svd(a @ b.T)
    k = u @ vt - jnp.eye(len(a))
    excess = (k + k.T + k.T @ k) / 2  # of QᵀQ over I, which one Newton-Schulz step removes
    return a - b - (k - excess - k @ excess) @ b, u, s


def _compute_bures_distance(a: Array, b: Array) -> Array:
    """(J.3) for covariances AᵀA and BᵀB, as the least ‖A - QB‖² over rotations Q: a sum of squares cannot cancel."""
    rows = max(len(a), len(b))
    a, b = (jnp.pad(m, ((0, rows - len(m)), (0, 0))) for m in (a, b))
    with jax.default_matmul_precision("highest"):
        difference, u, s = _compute_procrustes_residual(a, b)
        a, difference = u.T @ a, u.T @ difference
        # One SVD cannot align the weakest directions. A second does, at their own scale.
        is_weak = (s < 1e-3 * s[0])[:, None]
        return jnp.sum(~is_weak * difference**2) + jnp.sum(
            _compute_procrustes_residual(is_weak * a, is_weak * (a - difference))[0] ** 2
        )
