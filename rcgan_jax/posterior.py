"""Summaries of the posterior, for any function of the image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from rcgan_jax.errors import InputError
from rcgan_jax.ops.arrays import compute_safe_sqrt, compute_unit_phase, square_magnitude
from rcgan_jax.ops.linalg import compute_principal_components
from rcgan_jax.physics import Operator
from rcgan_jax.physics.views import View
from rcgan_jax.sampling.input_checks import validate_measurement
from rcgan_jax.sampling.sampler import Sampler, join_chunks
from rcgan_jax.sampling.sharding import map_over_shards

Function = Callable[[Array], Array]  # of one image, without a batch axis


class Summary(NamedTuple):
    mean: Array  # (batch, ...)
    std: Array  # (batch, ...)
    quantiles: Array | None  # (batch, quantiles, ...)


class Directions(NamedTuple):
    vectors: Array  # (batch, count, ...), of unit length
    std: Array  # (batch, count): the samples' standard deviation along each
    share: Array  # (batch, count): the fraction of the total variance


@validate_measurement
def summarise(
    sampler: Sampler,
    key: Array,
    y: Array,
    op: Operator | None = None,
    function: Function = jnp.asarray,
    *,
    num_samples: int = 32,
    quantiles: Sequence[float] = (),
    view: View | None = None,
) -> Summary:
    """Return the mean, standard deviation and `quantiles` of `function` over the samples of `sampler.sample`.

    Samples are drawn in chunks, and the function's values are kept only if quantiles are asked for. Bind a network's
    weights with `jax.tree_util.Partial`, and they stay out of the compiled program.
    """
    if num_samples < 2:
        raise InputError(f"num_samples is {num_samples}; a standard deviation needs at least 2")
    if not all(0 <= q <= 1 for q in quantiles):
        raise InputError(f"quantiles must lie between 0 and 1, got {quantiles}")
    bound = function if isinstance(function, Partial) else Partial(function)
    return _compute_summary((sampler, bound), key, y, op, (num_samples, tuple(map(float, quantiles)), view))


@partial(jax.jit, static_argnames="options")
def _compute_summary(shared: Any, key: Array, y: Array, op: Operator | None, options: Any) -> Summary:
    return map_over_shards(partial(_accumulate_moments, options), shared, *shared[0].resolve_inputs(key, y, op))


def _accumulate_moments(options: Any, shared: tuple[Sampler, Function], keys: Array, y: Array, op: Operator) -> Summary:
    (num_samples, quantiles, view), (sampler, function) = options, shared
    draw_chunk, indices = sampler.make_chunk_function(keys, y, op, num_samples, view)
    size = indices.shape[1]

    def evaluate_chunk(chunk: Array) -> Array:
        values = jax.vmap(jax.vmap(function))(draw_chunk(chunk))
        return values.astype(jnp.promote_types(values.dtype, jnp.float32))

    def add_chunk(moments: tuple[Array, Array], chunk: Array) -> tuple[tuple[Array, Array], Array | None]:
        # Chan's update, which avoids cancellation when the mean is much larger than the standard deviation.
        (mean, squares), values, count_so_far = moments, evaluate_chunk(chunk), chunk[0]
        chunk_mean = values.mean(axis=0)
        weight = size / (count_so_far + size)
        between_chunks = count_so_far * weight * square_magnitude(chunk_mean - mean)
        squares += square_magnitude(values - chunk_mean).sum(axis=0) + between_chunks
        return (mean + weight * (chunk_mean - mean), squares), values if quantiles else None

    zeros = jnp.zeros_like(jax.eval_shape(evaluate_chunk, indices[0]))[0]
    if quantiles and jnp.iscomplexobj(zeros):
        raise InputError("complex values have no quantiles; pass a `view`, or a function with real values")
    (mean, squares), values = jax.lax.scan(add_chunk, (zeros, zeros.real), indices)
    levels = None if values is None else jnp.quantile(join_chunks(values), jnp.array(quantiles), axis=1).swapaxes(0, 1)
    return Summary(mean, compute_safe_sqrt(squares / (num_samples - 1)), levels)


def detection_probability(
    sampler: Sampler, key: Array, y: Array, op: Operator | None, classifier: Function, **options: Any
) -> Array:
    """Pr{s | y} (A.4), from a `classifier` that gives calibrated probabilities Pr{s | x}, not logits, on true images.

    The classifier of the posterior mean is not this (A.5). The options are `num_samples` and `view`.
    """
    return summarise(sampler, key, y, op, classifier, **options).mean


@partial(jax.jit, static_argnames="count")
def principal_directions(samples: Array, count: int = 3) -> Directions:
    """Return the `count` principal components of `samples` (batch, P, ...). Each one's largest entry is positive."""
    batch, sample_count = samples.shape[:2]
    rows = samples.reshape(batch, sample_count, -1)
    if not 1 <= count <= (max_count := min(sample_count - 1, rows.shape[-1])):
        raise InputError(f"count is {count}; these samples span from 1 to {max_count} directions")
    rows = rows - rows.mean(axis=1, keepdims=True)
    scale = jnp.abs(rows).max(axis=(1, 2), keepdims=True)  # squares of unscaled data can underflow in float32
    rows = rows / jnp.where(scale > 0, scale, 1)
    vectors = compute_principal_components(rows, count)[1]
    eigenvalues = square_magnitude(jnp.matmul(vectors.conj(), rows.mT, precision="highest")).sum(axis=-1)
    largest = jnp.take_along_axis(vectors, jnp.abs(vectors).argmax(axis=-1, keepdims=True), axis=-1)
    vectors *= compute_unit_phase(largest).conj() if jnp.iscomplexobj(vectors) else jnp.sign(largest)
    return Directions(
        vectors.reshape(batch, count, *samples.shape[2:]),
        scale[:, 0] * compute_safe_sqrt(eigenvalues / (sample_count - 1)),
        eigenvalues / jnp.maximum(square_magnitude(rows).sum(axis=(1, 2))[:, None], 1),
    )
