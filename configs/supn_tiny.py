"""SUPN for multicoil MRI at 64×64, with the default prior. Minutes on two CPU cores.

rcgan-jax train --config supn_tiny --workdir runs/supn --config.data.path=DIRECTORY
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import scans


def use_supn(config: ConfigDict) -> ConfigDict:
    """Make SUPN the method of any config whose x is an image."""
    config.unlock()
    config.method = "supn"
    del config.critic, config.loss, config.optimizer.critic_learning_rate, config.optimizer.average_decay
    del config.validation.initial_sd_weight, config.validation.tuning_rate

    config.generator = generator = ConfigDict({"name": "supn"})
    # `name` is "convolutional" or "paper"; `radius` is that of the precision factor's stencil.
    generator.vae = ConfigDict({"name": "convolutional", "widths": (16, 32, 32), "latents": 4, "radius": 2})
    generator.fit = "alternating"  # or "variational", the paper's; each has its settings below
    generator.fits = ConfigDict()
    generator.fits.alternating = ConfigDict({"rounds": 12, "tolerance": 1e-3})
    generator.fits.variational = ConfigDict({"steps": 60_000, "samples": 30, "learning_rate": 1e-3})
    if config.problem == "mri":
        generator.virtual_coils = config.data.get_ref("virtual_coils")
        generator.widening = 0.15  # the posterior's standard deviation grows by this power of the acceleration
        config.mask.warn_outside = False  # masks are used only for validation and the sensitivity maps
    else:
        generator.noise = 0.0  # the standard deviation of each real number in y

    config.optimizer.first_stage = 0.02  # fraction of steps that train the mean alone, under a fixed covariance
    config.optimizer.second_rate = 1.0  # multiplies the learning rate after those
    return config.lock()


def get_config() -> ConfigDict:
    config = use_supn(scans.get_tiny_config())
    config.train.update(steps=3000, log_every=100, checkpoint_every=1000)
    config.validation.update(every=1400, examples=48)  # the last calibration uses nearly final weights
    return config
