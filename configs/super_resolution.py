"""Enlarging images of any size, whose pixels are taken as the means of finer ones. Sized for a CPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import denoising


def get_config() -> ConfigDict:
    config = denoising.get_config().unlock()
    config.problem = "super_resolution"
    config.operator = ConfigDict({"factor": 4})
    config.data.noise = 0.0
    return config.lock()
