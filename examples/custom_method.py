"""A method, a generator and a critic from one file: inpainting with an energy score and a least-squares GAN loss.

rcgan-jax train --config examples/custom_method.py --workdir runs/custom --config.data.path=IMAGE_DIRECTORY
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import rcgan_jax
from rcgan_jax.methods import AdversarialMethod
from rcgan_jax.models import Generator


class ConvGenerator(Generator):
    width: int

    def encode(self, y, op):  # runs once per measurement
        return op.pseudo_inverse(y)

    @nn.compact
    def decode(self, context, keys):  # runs once per sample, with one key per example
        latent = jax.vmap(lambda key: jax.random.normal(key, context.shape[1:]))(keys)
        h = jnp.concatenate([context, latent], axis=-1)
        for dilation in (1, 2, 4):
            h = nn.gelu(nn.Conv(self.width, (3, 3), kernel_dilation=dilation)(h))
        return context + nn.Dense(context.shape[-1])(h)


class ConvCritic(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x):
        for width in self.widths:
            x = nn.leaky_relu(nn.Conv(width, (3, 3), strides=2)(x))
        return nn.Dense(1)(x.mean(axis=(1, 2)))[:, 0]


class EnergyGAN(AdversarialMethod):
    def compute_loss(self, params, keys, batch):
        first, second = self.draw_samples(params["generator"], keys, batch, 2).swapaxes(0, 1)
        energy = (abs(first - batch.x) + abs(second - batch.x) - abs(first - second)).mean() / 2
        adversarial = jnp.mean((self.critic.apply({"params": params["critic"]}, first) - 1) ** 2)
        return {"loss": energy + 0.01 * adversarial, "energy": energy}

    def compute_critic_loss(self, params, keys, batch):
        samples = self.draw_samples(params["generator"], keys, batch, 1)[:, 0]
        real, fake = (self.critic.apply({"params": params["critic"]}, x) for x in (batch.x, samples))
        return {"critic_loss": jnp.mean((real - 1) ** 2 + fake**2)}


def get_config():
    config = rcgan_jax.get_config("inpainting_tiny")
    config.method, config.critic.name = EnergyGAN, ConvCritic
    config.generator = {"name": ConvGenerator, "width": 32}
    return config
