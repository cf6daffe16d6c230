"""Compressive sensing from measurements alone, with the paper's wide network. For a GPU or TPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import dual_domain_tiny


def get_config() -> ConfigDict:
    config = dual_domain_tiny.get_config().unlock()
    config.generator = ConfigDict({"name": "unrolled", "stages": 12, "width": 32})
    # The paper takes 555,000 steps of Adam at a constant 1e-4, on 64 single blocks.
    config.optimizer.update(learning_rate=1e-3, warmup_steps=200, average_decay=0.998)
    config.train.update(steps=40_000, batch_size=16, checkpoint_every=5000)
    config.adaptation.learning_rate = 1e-4
    config.validation.examples = 512
    return config.lock()
