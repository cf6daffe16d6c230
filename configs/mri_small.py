"""Multicoil MRI at 128×128, from scratch. Minutes on a GPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import mri_tiny


def get_config() -> ConfigDict:
    config = mri_tiny.get_config()
    config.data.size = 128
    config.mask.update(acceleration=(2.0, 6.0), centre=(0.06, 0.14))
    config.generator.update(widths=(48, 64, 96), head_widths=(24, 32, 32), stages=6)
    config.critic.widths = (16, 32, 64)
    config.optimizer.update(learning_rate=3e-3, warmup_steps=100, average_decay=0.99)
    config.train.update(steps=8000, batch_size=8, checkpoint_every=2000)
    config.validation.update(every=200, examples=384)
    return config
