"""Deblurring with a known kernel and low noise, on images of any size. Sized for a CPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import denoising


def get_config() -> ConfigDict:
    config = denoising.get_config().unlock()
    config.problem = "deblurring"
    config.operator = operator = ConfigDict()
    operator.deviation = 1.5  # standard deviation of a Gaussian blur, in pixels
    operator.kernel_file = ""  # any centred kernel instead: an image or .npy, which is scaled to a sum of 1
    config.data.noise = 0.01
    config.generator.solver_steps = 3
    return config.lock()
