"""Critics. Each maps an image and its condition, stacked as channels, to one score per example."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rcgan_jax.models.layers import Conv3, apply_instance_norm, apply_pointwise
from rcgan_jax.ops import backend, spatial


class _Critic(nn.Module):
    widths: tuple[int, ...]


def _project_to_score(features: Array) -> Array:
    return nn.Dense(1)(features.astype(jnp.float32))[:, 0]


class PatchCritic(_Critic):
    """Halves the resolution at each width and ends in a mean over positions, so it accepts any size."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        h = spatial.pad_to_multiple(x, 2 ** len(self.widths)).astype(backend.get_network_dtype())
        for width in self.widths:
            h = nn.leaky_relu(apply_pointwise(spatial.apply_space_to_depth(h), width, gain=2.0), 0.2)
            h = nn.leaky_relu(Conv3(width, gain=2.0)(h), 0.2)
        return _project_to_score(h.mean(axis=(1, 2), dtype=jnp.float32))


class PaperCritic(_Critic):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        h = nn.leaky_relu(Conv3(self.widths[0])(x.astype(backend.get_network_dtype())), 0.01)
        for width in self.widths[1:]:
            # Instance normalisation of a tiny feature map gives zeros, and a NaN in the penalty's gradient.
            if min(h.shape[1:3]) >= 8:
                h = spatial.apply_average_pool(h[:, : h.shape[1] // 2 * 2, : h.shape[2] // 2 * 2])
            h = nn.leaky_relu(apply_instance_norm(Conv3(width, use_bias=False)(h)), 0.2)
        return _project_to_score(h.reshape(len(h), -1))


class DenseCritic(_Critic):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        h = x.reshape(len(x), -1)
        for width in self.widths:
            h = nn.leaky_relu(nn.Dense(width)(h), 0.2)
        return _project_to_score(h)


class NoCritic(_Critic):
    """Scores every input 0, so only the supervised loss remains. XLA removes it from the step."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return jnp.broadcast_to(self.param("bias", nn.initializers.zeros, ()), len(x))
