"""rcGAN for block compressive sensing at 25%, simulated from images. Sized for a CPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import denoising


def get_config() -> ConfigDict:
    config = denoising.get_config().unlock()
    config.problem = "compressive"
    config.data.update(size=33, channels=1, noise=0.0, overlap=2)  # patches cover each pixel `overlap` times
    config.operator = operator = ConfigDict()
    operator.ratio = 0.25  # measurements per pixel
    operator.side = 33  # of a block
    operator.seed = 0
    operator.file = ""  # an .npy matrix (M, side²) with orthonormal rows, instead of a random one
    config.generator.update(stages=5, solver_steps=2)
    return config.lock()
