"""A narrow E2E-VarNet, on the masks and data of `mri_tiny`. Minutes on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import scans, varnet


def get_config() -> ConfigDict:
    config = varnet.use_varnet(scans.get_tiny_config())
    config.generator.update(cascades=6, width=8, pools=2, maps_width=4, maps_pools=2)
    config.optimizer.learning_rate = 3e-2
    config.train.update(steps=2400, batch_size=2, checkpoint_every=1200)
    config.validation.every = 800
    return config
