"""What `rcgan-jax demo` trains, on simulated phantoms."""

from ml_collections import ConfigDict
from rcgan_jax.configs import mri_tiny


def get_config() -> ConfigDict:
    config = mri_tiny.get_config()
    config.mask.update(acceleration=(2.5, 3.5), ranges=1)
    config.train.update(steps=560, checkpoint_every=280)
    config.validation.update(every=35, examples=96)
    return config
