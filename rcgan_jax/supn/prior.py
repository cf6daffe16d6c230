"""The interface of a trained VAE that the fits use."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from rcgan_jax.supn.distribution import SparseGaussian


class Prior(NamedTuple):
    encode: Callable[[Array], tuple[Array, Array]]  # x → the mean and log-variance (batch, latents) of q(z | x)
    decode: Callable[[Array], SparseGaussian]  # z → p(x | z)
    image_struct: jax.ShapeDtypeStruct  # (batch, H, W, C)

    def get_latent_shape(self) -> tuple[int, int]:
        return jax.eval_shape(self.encode, self.image_struct)[0].shape
