"""The SUPN paper's VAE, schedule and masks at 128×128. For a GPU or TPU.

rcgan-jax train --config supn_paper --workdir runs/supn --config.data.path=DIRECTORY
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import scans, supn_tiny

STEPS_PER_EPOCH = 35_000 // 32  # steps in one pass over about as many slices as fastMRI's knee set has


def get_config() -> ConfigDict:
    config = supn_tiny.use_supn(scans.get_config()).unlock()
    config.data.update(size=128, size_from_scans=False, flip=False)
    # The central 2.5% to 40% of k-space.
    config.mask.update(patterns=("central",), two_dimensional=True, acceleration=(2.5, 40.0), centre=(0.15, 0.15))
    config.generator.vae.update(
        name="paper", widths=(32, 64, 128, 256, 256), latents=200, radius=4, size=config.data.get_ref("size")
    )
    config.optimizer.update(
        name="adam", learning_rate=1e-3, warmup_steps=0, final_share=1.0, clip=None, first_stage=1 / 3, second_rate=0.1
    )
    config.train.update(steps=600 * STEPS_PER_EPOCH, batch_size=32, checkpoint_every=20 * STEPS_PER_EPOCH)
    config.validation.update(every=10 * STEPS_PER_EPOCH, examples=96)
    return config.lock()
