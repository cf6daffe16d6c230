"""The explicit posterior of a SUPN run."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

import jax
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.physics import Operator
from rcgan_jax.supn.alternating import Alternating
from rcgan_jax.supn.distribution import ImageGaussian
from rcgan_jax.supn.variational import Variational


class SamplerLike(Protocol):
    """The part of `rcgan_jax.Sampler` that this module uses."""

    @property
    def params(self) -> Any: ...

    @property
    def generator(self) -> Any: ...

    def use_precision(self) -> AbstractContextManager[Any]: ...

    def resolve_inputs(self, key: Array, y: Array, op: Operator | None) -> tuple[Array, Array, Operator]: ...


def _resolve_operator(sampler: SamplerLike, y: Array, op: Operator | None) -> Operator:
    if not sampler.generator.has_explicit_posterior:
        raise InputError("this is not a SUPN run, so it has no explicit posterior; use its samples")
    return sampler.resolve_inputs(jax.random.key(0), y, op)[2]


@partial(jax.jit, static_argnames="fit")
def fit_posterior(
    sampler: SamplerLike, y: Array, op: Operator | None = None, *, fit: Alternating | Variational | None = None
) -> ImageGaussian:
    """Return the Gaussian posterior of `modelled_image`, (batch, H, W, C) in y's units. `fit` overrides the run's."""
    op = _resolve_operator(sampler, y, op)
    generator = sampler.generator.clone(fit=fit or sampler.generator.fit)
    with sampler.use_precision():
        posterior, prior_space = generator.apply({"params": sampler.params}, y, op, method="encode")
    return posterior.scale_distribution(prior_space.scale)


@jax.jit
def modelled_image(sampler: SamplerLike, x: Array, y: Array, op: Operator | None = None) -> Array:
    """Return `x` as the posterior models it, (batch, H, W, C): real then imaginary parts, coil-combined for MRI."""
    op = _resolve_operator(sampler, y, op)
    prior_space = sampler.generator.make_prior_space(y, op)
    return prior_space.scale * prior_space.map_to_prior(x)
