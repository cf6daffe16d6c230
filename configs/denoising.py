"""Removing Gaussian noise from images of any size. Sized for a CPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import base, images


def get_config() -> ConfigDict:
    config = images.get_config()
    config.problem = "denoising"
    config.data.update(fit="crop", flip=True, noise=0.1)
    config.generator = base.get_config().generator  # it works with the operator, and at any size
    config.generator.update(widths=(24, 32), stages=2, solver_steps=1)
    config.critic.widths = (8, 16, 32)
    config.loss.update(adversarial=((0, 1e-3),), image_scales=(4,), edge_weight=0.5)
    config.optimizer.update(learning_rate=5e-3, critic_learning_rate=1e-3)
    config.train.update(steps=1500, batch_size=8)
    config.validation.update(every=75, examples=256, initial_sd_weight=1.1)
    return config
