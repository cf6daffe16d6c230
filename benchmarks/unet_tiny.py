"""The baseline for mri_tiny: the paper's U-Net, narrowed, with the same masks, losses and optimiser.

rcgan-jax train --config benchmarks/unet_tiny.py --workdir runs/unet --config.data.path=DIRECTORY
"""

from ml_collections import ConfigDict

import rcgan_jax


def get_config() -> ConfigDict:
    config = rcgan_jax.get_config("mri_tiny")
    config.generator = ConfigDict({"name": "multicoil_unet", "virtual_coils": 8, "width": 16})
    config.optimizer.learning_rate = 3e-3
    config.train.steps = 1500  # at least mri_tiny's time on two cores
    config.validation.update(every=150, tuning_rate=0.16)  # its samples cost more, so it validates less often
    return config
