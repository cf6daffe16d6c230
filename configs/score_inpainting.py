"""A score-based prior on the data of `inpainting_tiny`, sampled by the reverse SDE. Minutes on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import inpainting_tiny, one_network


def get_config() -> ConfigDict:
    config = one_network.use_score(inpainting_tiny.get_config())
    config.generator.widths = (32, 48, 64)
    config.generator.sampler.update(name="sde", highest=10.0, lowest=0.01, langevin_steps=1, step_size=0.1)
    config.optimizer.update(learning_rate=4e-3, average_decay=0.99)
    config.train.update(steps=4000, log_every=200, checkpoint_every=2000)
    config.validation.examples = 16
    return config
