"""Compressive sensing at 25% from measurements alone. Ten minutes on one CPU core.

rcgan-jax train --config dual_domain_tiny --workdir runs/cs --config.data.path=DIRECTORY
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import compressive, one_network


def get_config() -> ConfigDict:
    config = one_network.use_dual_domain(compressive.get_config())
    config.data.update(size=66, overlap=16)  # 2×2 blocks, so that the network learns to hide their seams
    config.optimizer.update(learning_rate=6e-3, final_share=0.02)
    config.train.update(steps=7000, batch_size=2, log_every=200, checkpoint_every=2000)
    config.validation.update(every=1000, examples=128)
    return config
