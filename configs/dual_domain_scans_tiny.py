"""Multicoil MRI at 64×64 from undersampled scans that have no target. Minutes on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import dual_domain_scans, scans


def get_config() -> ConfigDict:
    config = dual_domain_scans.use_measured_scans(scans.get_tiny_config(), widths=(16, 32), stages=3)
    config.train.update(steps=600, batch_size=2, checkpoint_every=300)
    config.validation.update(every=100, examples=48)
    return config
