"""A score-based prior on the data of `mri_tiny`, sampled by annealed Langevin dynamics. Minutes on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import one_network, scans


def get_config() -> ConfigDict:
    config = one_network.use_score(scans.get_tiny_config())
    config.optimizer.update(learning_rate=4e-3, average_decay=0.995)
    config.train.update(steps=13_000, log_every=500, checkpoint_every=5000)
    return config
