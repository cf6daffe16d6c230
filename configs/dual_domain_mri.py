"""Radial-mask MRI from measurements alone, simulated from a directory of images, with the paper's narrow network.

For undersampled multicoil scans, use dual_domain_scans.
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import one_network, radial_mri


def get_config() -> ConfigDict:
    config = one_network.use_dual_domain(radial_mri.get_config()).unlock()
    config.generator = ConfigDict({"name": "unrolled", "stages": 12, "width": 16})
    config.loss.update(turn="rotate", hidden_share=0.1)
    config.optimizer.update(learning_rate=1e-3, warmup_steps=200, average_decay=0.99)
    config.train.update(steps=10_000, checkpoint_every=2000)
    config.validation.every = 500
    return config.lock()
