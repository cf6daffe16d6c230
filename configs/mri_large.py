"""Multicoil MRI at 384×384 with a wider generator, from scratch. For sets of fastMRI's size, on GPUs or TPUs."""

from ml_collections import ConfigDict
from rcgan_jax.configs import mri, scans


def get_config() -> ConfigDict:
    config = mri.use_soft_sense(scans.get_config()).unlock()
    config.generator.update(widths=(128, 192, 256, 384), head_widths=(32, 48, 64), stages=12)
    config.optimizer.muon_weight_decay = 0.05
    config.train.update(steps=200_000, batch_size=16)
    return config.lock()
