"""Pretraining on scans that are simulated from any magnitude images. It gives the weights of `pretrained:mri`.

rcgan-jax train --config mri_general --workdir runs/general --config.data.path=DIRECTORY
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import mri, scans


def get_config() -> ConfigDict:
    config = mri.use_soft_sense(scans.get_config()).unlock()
    config.problem = "simulated_mri"
    # Steps cycle through these (height, width, coils, mask dimensions). Validation uses the first.
    config.data.shapes = ((128, 128, 16, 1), (208, 256, 8, 1), (144, 128, 8, 2), (80, 80, 16, 1))
    config.data.size_from_scans = False
    # The simulator draws its own masks. These settings give the SD weights' ranges, and the mask of `sample`.
    config.mask.update(acceleration=(2.0, 10.0), centre=(0.06, 0.1), warn_outside=False)
    config.rescale_samples = True  # `sample` corrects each slice's standard deviation by its calibration score
    config.critic.name = "none"
    config.loss.penalty_every = 1
    config.optimizer.update(
        learning_rate=1.5e-3, warmup_steps=200, final_share=0.01, average_decay=0.995, muon_weight_decay=0.1
    )
    config.train.update(steps=20_000, batch_size=24)
    config.validation.update(initial_sd_weight=1.1, tuning_rate=0.06, tolerance=0.5, group_tolerance=0.8)
    return config.lock()
