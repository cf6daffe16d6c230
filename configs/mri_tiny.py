"""Multicoil MRI at 64×64, from scratch. Minutes on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import mri, scans


def get_config() -> ConfigDict:
    config = mri.use_soft_sense(scans.get_tiny_config())
    config.generator.update(widths=(24, 48), head_widths=(16, 16), stages=3, mirror=False)
    return config
