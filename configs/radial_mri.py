"""rcGAN for single-coil MRI of real images under a radial mask, simulated from images."""

from ml_collections import ConfigDict
from rcgan_jax.configs import denoising


def get_config() -> ConfigDict:
    config = denoising.get_config().unlock()
    config.problem = "radial_mri"
    config.data.update(size=256, fit="resize", channels=1, noise=0.0)
    config.operator = operator = ConfigDict()
    operator.ratio = 0.3  # sampled fraction of k-space
    operator.file = ""  # any mask instead: an image or .npy, with zero frequency at its centre or at [0, 0]
    config.generator.update(stages=4, solver_steps=2)
    config.train.batch_size = 4
    return config.lock()
