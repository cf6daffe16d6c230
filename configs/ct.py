"""rcGAN for sparse-view, parallel-beam CT, simulated from images."""

from ml_collections import ConfigDict
from rcgan_jax.configs import denoising


def get_config() -> ConfigDict:
    config = denoising.get_config().unlock()
    config.problem = "ct"
    config.data.update(size=128, fit="resize", channels=1, noise=0.0)
    config.data_consistency = False  # the projection is slow, and only approximate
    config.operator = ConfigDict({"angles": 50})  # spread evenly over 180°
    config.generator.update(stages=4, solver_steps=4)
    config.train.batch_size = 4
    return config.lock()
