"""Unrolled proximal gradient descent, for any operator on images (batch, H, W, channels) between 0 and 1."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.models.generator import Estimator
from rcgan_jax.models.layers import Conv3, apply_pointwise
from rcgan_jax.ops import arrays, backend, convolution, spatial
from rcgan_jax.ops.linalg import compute_inner_product
from rcgan_jax.physics import Operator

INNER_WIDTH = 32
_GLOROT_INITIALISER = nn.initializers.variance_scaling(1.0, "fan_avg", "normal")


class Proximal(nn.Module):
    """Nine convolutions, of which the third to the fifth share one bias; a narrow network's fifth has none."""

    width: int

    @nn.compact
    def __call__(self, image: Array) -> Array:
        h = image.astype(backend.get_network_dtype())
        bias = self.param("bias", nn.initializers.constant(0.01), (INNER_WIDTH,)).astype(h.dtype)
        biased_layers = (3, 4, 5) if self.width >= INNER_WIDTH else (3, 4)
        for layer, features in enumerate((self.width, *[INNER_WIDTH] * 6, self.width, image.shape[-1]), 1):
            kernel = self.param(f"kernel_{layer}", _GLOROT_INITIALISER, (3, 3, h.shape[-1], features))
            h = convolution.convolve_same(h, kernel.astype(h.dtype))
            h = h + bias if layer in biased_layers else h
            h = nn.relu(h) if 2 <= layer <= 7 else h
        return h


class Unrolled(Estimator):
    """The dual-domain paper's network: wide at `width` 32, and narrow at 16."""

    stages: int
    width: int
    supports_variable_size = True

    @nn.compact
    def __call__(self, y: Array, op: Operator) -> Array:
        x = op.pseudo_inverse(y)
        for step_size in self.param("rates", nn.initializers.constant(0.5), (self.stages,)):
            x -= step_size * op.adjoint(op.apply(x) - y)
            x += arrays.convert_from_channels(Proximal(self.width)(arrays.convert_to_channels(x)), x)
        return x


class UnrolledMemory(Estimator):
    """Converges faster than `Unrolled`: half resolution, each step's residual as input, and a hidden state."""

    stages: int
    width: int
    damped: bool = False
    supports_variable_size = True

    @nn.compact
    def __call__(self, y: Array, op: Operator) -> Array:
        # Start from the least-squares constant image, since the operator may measure only part of the mean.
        ones = jnp.ones_like(op.domain(y))
        measured = op.apply(ones)
        intensity = compute_inner_product(measured, y) / jnp.maximum(compute_inner_product(measured, measured), 1e-12)
        x, hidden_state = intensity.reshape(-1, 1, 1, 1) * ones, jnp.zeros((), backend.get_network_dtype())
        damping, ratio = jnp.ones(()), y.size / x.size
        if self.damped:  # the steps compensate for the training sampling ratio, so they overshoot at a higher one
            training_ratio = jax.lax.stop_gradient(self.param("ratio", nn.initializers.constant(ratio), ()))
            damping = jnp.minimum(training_ratio / ratio, 1)
        for step_size in self.param("rates", nn.initializers.ones, (self.stages,)):
            correction = damping * op.compute_condition(y - op.apply(x))
            x += step_size * correction
            inputs = arrays.convert_to_channels(jnp.concatenate([2 * x - 1, 4 * correction], axis=-1))
            blocks = spatial.apply_space_to_depth(spatial.pad_to_multiple(inputs.astype(hidden_state.dtype), 2))
            h = Conv3(self.width)(blocks) + hidden_state
            h += Conv3(self.width, gain=0.3)(nn.relu(h))
            update = spatial.apply_depth_to_space(apply_pointwise(h, 2 * inputs.shape[-1], gain=1e-3))
            x, hidden_state = x + arrays.convert_from_channels(update[:, : x.shape[1], : x.shape[2]], x), 0.7 * h
        return x
