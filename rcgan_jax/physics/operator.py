"""The linear measurement operator that every problem derives from."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rcgan_jax.ops.linalg import compute_inner_product, solve_conjugate_gradient
from rcgan_jax.ops.random import sample_bernoulli_mask

LEAST_SQUARES_ITERATION_COUNT = 30

Function = TypeVar("Function", bound=Callable[..., Array])


def jit_inline(function: Function, **options: Any) -> Function:
    """Cache the compilation of a method that is called outside jit. Inside jit, it is inlined."""
    return cast(Function, jax.jit(function, inline=True, **options))


class Operator(struct.PyTreeNode):
    """A linear map y = Ax on batches. Subclasses are dataclasses and pytrees, and need only `apply`."""

    def apply(self, x: Array) -> Array:
        """Return the measurements Ax of a batch `x`."""
        raise NotImplementedError

    def domain(self, y: Array) -> jax.ShapeDtypeStruct:
        """Return the shape and dtype of the x that is measured as `y`. Override it if they differ from y's."""
        return jax.ShapeDtypeStruct(y.shape, y.dtype)

    @jit_inline
    def adjoint(self, y: Array) -> Array:
        # Made from y, so that inside shard_map it varies by device as y does. Otherwise devices' results are summed.
        """Return Aᴴy, in the shape of `domain(y)`. By default it is derived from `apply`."""
        x = jnp.zeros_like(y, self.domain(y).dtype, self.domain(y).shape)
        (transposed,) = jax.linear_transpose(self.apply, x)(y.conj())
        return transposed.conj()

    def apply_normal(self, x: Array) -> Array:
        """AᴴAx."""
        return self.adjoint(self.apply(x))

    def compute_measured_energy(self, x: Array) -> Array:
        """‖Ax‖² of each example, shaped to broadcast against `x`."""
        return compute_inner_product(x, self.apply_normal(x))

    @jit_inline
    def pseudo_inverse(self, y: Array) -> Array:
        """Return the minimum-norm least-squares solution of Ax = y, by default with conjugate gradients."""
        return solve_conjugate_gradient(self.apply_normal, self.adjoint(y), LEAST_SQUARES_ITERATION_COUNT)

    def compute_condition(self, y: Array) -> Array:
        """Return the network input for `y`: on the grid of x, with any number of channels."""
        return self.pseudo_inverse(y)

    def compute_visibility(self, y: Array) -> Array:
        """Return the condition for an image of ones: 1 at fully observed pixels, and 0 at unobserved ones."""
        return self.compute_condition(self.apply(jnp.ones_like(self.domain(y))))

    def project(self, x: Array, y: Array) -> Array:
        """The image nearest to `x` whose measurement is `y` (H.3)."""
        return x + self.pseudo_inverse(y - self.apply(x))

    @partial(jit_inline, static_argnames="iteration_count")
    def compute_correction(self, x: Array, back_projection: Array, prior_std: Array, iteration_count: int) -> Array:
        """Approximate the δ that minimises ‖A(x + δ) − y‖² + ‖δ / prior_std‖², given `back_projection` = Aᴴy."""
        return self.solve_regularised(back_projection - self.apply_normal(x), prior_std, iteration_count)

    def solve_regularised(self, rhs: Array, prior_std: Array, iteration_count: int) -> Array:
        """Approximate the solution δ of (AᴴA + 1 / prior_std²)·δ = rhs.

        Solving for δ / prior_std preconditions the system, so few iterations suffice.
        """
        scaled_solution = solve_conjugate_gradient(
            lambda u: prior_std * self.apply_normal(prior_std * u) + u,
            prior_std * rhs,
            iteration_count,
            lambda u: self.compute_measured_energy(prior_std * u) + compute_inner_product(u, u),
        )
        return prior_std * scaled_solution

    def restrict(self, y: Array) -> Array:
        """Zero the unmeasured component of an array of y's shape, such as noise."""
        return y

    def subsample_measurements(self, keys: Array, y: Array, fraction: float) -> "Operator":
        """Return an operator that drops a random `fraction` of each example's measurements, in `restrict` too."""
        return SubsampledOperator(self, sample_bernoulli_mask(keys, y.shape[1:], 1 - fraction))

    def export_arrays(self) -> dict[str, Any]:
        """Return the arrays to store, which `from_arrays` accepts."""
        return vars(self)

    @classmethod
    def from_arrays(cls, **arrays: Any) -> "Operator":
        return cls(**jax.device_put(arrays))


class SubsampledOperator(Operator):
    """The measurements of `base_operator` where `keep_mask`, which broadcasts against y, is 1."""

    base_operator: Operator
    keep_mask: Array

    def domain(self, y: Array) -> jax.ShapeDtypeStruct:
        return self.base_operator.domain(y)

    def apply(self, x: Array) -> Array:
        return self.keep_mask * self.base_operator.apply(x)

    def restrict(self, y: Array) -> Array:
        return self.keep_mask * self.base_operator.restrict(y)

    def pseudo_inverse(self, y: Array) -> Array:
        """Exact where the rows are orthonormal."""
        return self.base_operator.pseudo_inverse(self.keep_mask * y)

    def compute_condition(self, y: Array) -> Array:
        return self.base_operator.compute_condition(self.keep_mask * y)


class Masking(Operator):
    """Keeps the entries of x where `mask`, which broadcasts against x, is 1."""

    mask: Array | np.ndarray

    def apply(self, x: Array) -> Array:
        return x * self.mask

    def pseudo_inverse(self, y: Array) -> Array:
        return self.apply(y)

    def restrict(self, y: Array) -> Array:
        return y * (self.mask != 0)
