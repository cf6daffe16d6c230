"""Sparse-view CT from measurements alone, simulated from images. Minutes on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import ct, one_network


def get_config() -> ConfigDict:
    config = one_network.use_dual_domain(ct.get_config())
    config.generator.update(stages=4, width=24)
    config.loss.update(turn="rotate", hidden_share=0.0)
    config.optimizer.learning_rate = 3e-3
    config.train.update(steps=500, batch_size=1, checkpoint_every=250)
    config.validation.every = 100
    return config
