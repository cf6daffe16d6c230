"""SUPN as a generator: `encode` fits a Gaussian posterior under a VAE prior, and `decode` draws from it."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rcgan_jax.errors import InputError, get_option
from rcgan_jax.models.generator import Generator
from rcgan_jax.models.paper_vae import PaperVae
from rcgan_jax.models.prior_space import PriorSpace, make_prior_space
from rcgan_jax.models.vae import ConvolutionalVae, Vae
from rcgan_jax.ops.random import sample_normal
from rcgan_jax.physics import Operator
from rcgan_jax.supn.alternating import Alternating
from rcgan_jax.supn.distribution import ImageGaussian
from rcgan_jax.supn.prior import Prior
from rcgan_jax.supn.variational import Variational

Losses = dict[str, Array]
VAES: dict[str, Any] = {"convolutional": ConvolutionalVae, "paper": PaperVae}
FITS: dict[str, Any] = {"alternating": Alternating, "variational": Variational}


class SupnGenerator(Generator):
    """For multicoil MRI if it has `virtual_coils`; otherwise for any operator on images of order one."""

    vae: Vae
    fit: Alternating | Variational = Alternating()
    virtual_coils: int | None = None
    noise: float = 0.0  # σ of each real number in y; MRI estimates its own
    widening: float = 0.0  # the posterior std is scaled by this power of the relative acceleration
    supports_variable_size = True
    has_explicit_posterior = True

    def setup(self) -> None:
        self.std_scale = self.param("spread", nn.initializers.ones, ())  # set by validation, not by gradients

    @nn.nowrap
    def make_prior_space(self, y: Array, op: Operator) -> PriorSpace:
        return make_prior_space(y, op, self.virtual_coils, self.noise)

    def encode(self, y: Array, op: Operator) -> tuple[ImageGaussian, PriorSpace]:
        """The posterior of the modelled image, in the prior's unit."""
        space = self.make_prior_space(y, op)
        images = jax.eval_shape(space.likelihood.back_project)
        vae, variables = self.vae.unbind()
        apply_vae: Any = partial(vae.apply, variables)
        decode = partial(apply_vae, shape=images.shape[1:], method="decode")
        prior = Prior(partial(apply_vae, method="encode"), decode, images)
        posterior: Any = self.fit(prior, space.likelihood)
        if isinstance(self.fit, Alternating):
            # A single Gaussian omits the uncertainty in z, which grows with the acceleration.
            posterior = posterior.replace(std_scale=self.std_scale * space.get_relative_acceleration() ** self.widening)
        return posterior, space

    def decode(self, context: tuple[ImageGaussian, PriorSpace], keys: Array) -> Array:
        posterior, space = context
        return space.map_from_prior(posterior.mean + posterior.sample_residual(keys), keys)

    def compute_losses(self, x: Array, y: Array, op: Operator, keys: Array, structured: Array | bool) -> Losses:
        """The two terms of the VAE's negative bound (1), in nats per entry. `y` only determines the prior space."""
        image = self.make_prior_space(y, op).map_to_prior(x)
        mean, log_variance = self.vae.encode(image)
        z = mean + jnp.exp(log_variance / 2) * sample_normal(keys, mean.shape[1:])
        return {
            "reconstruction": -self.vae.decode(z, image.shape[1:], structured).log_density(image).sum() / image.size,
            "latent_kl": jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1) / (2 * image.size),
        }


def build_supn_generator(vae: dict, fit: str, fits: dict, noise: float = 0.0, **mri_options: Any) -> Generator:
    if not noise >= 0:
        raise InputError(f"generator.noise is {noise}; it must be at least 0")
    sizes = dict(vae)
    network = get_option("generator.vae.name", sizes.pop("name"), VAES)(**sizes)
    return SupnGenerator(network, get_option("generator.fit", fit, FITS)(**fits[fit]), noise=noise, **mri_options)
