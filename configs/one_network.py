"""Turning any config into one of the methods that train a single network."""

from typing import Any

from ml_collections import ConfigDict
from rcgan_jax.configs.base import allow_classes


def use_method(config: ConfigDict, method: str, generator: dict[str, Any], **loss: Any) -> ConfigDict:
    config.unlock()
    del config.critic, config.optimizer.critic_learning_rate
    del config.validation.initial_sd_weight, config.validation.tuning_rate
    config.method, config.generator, config.loss = method, ConfigDict(generator), ConfigDict(loss)
    return allow_classes(config).lock()


def use_dual_domain(config: ConfigDict) -> ConfigDict:
    """Train from measurements alone. `data.noise` is then the noise standard deviation, which the loss needs."""
    generator = {"name": "unrolled_memory", "stages": 10, "width": 32, "damped": config.problem == "compressive"}
    use_method(config, "dual_domain", generator).unlock()
    loss = config.loss
    loss.injected_noise = 0.0  # standard deviation of γ if y has no noise; otherwise γ is like y's noise
    loss.hidden_share = 0.17  # fraction of the measurements that the first pass predicts as held out
    loss.image_weight = 0.5
    loss.turn = "flip"  # transform of the estimate, for the image-domain loss; or "rotate" or "none"
    config.adaptation = ConfigDict({"learning_rate": 2e-4})
    config.optimizer.clip = 3e-4  # below most gradients, so that easy images count as much as hard ones
    config.data.flip = False  # a flipped image would be a second measurement of it
    return config.lock()


def use_score(config: ConfigDict) -> ConfigDict:
    """A score-based prior. `sample` and `evaluate` may change `generator.sampler`."""
    use_method(config, "score", {"name": "score", "widths": (32, 48), "stages": 1}).unlock()
    config.generator.sampler = sampler = ConfigDict()
    sampler.name = "langevin"  # or "sde" or "dps"
    sampler.levels = 100  # of noise, from the highest to the lowest
    sampler.highest, sampler.lowest = 0.3, 0.012
    sampler.langevin_steps = 3  # at each level
    sampler.step_size = 0.23  # of a Langevin step, in units of the level's variance
    sampler.softness = 0.15  # the likelihood's variance is widened by this fraction of the level's
    if config.problem == "mri":
        config.generator.virtual_coils = config.data.get_ref("virtual_coils")
        config.mask.warn_outside = False  # the prior is independent of the mask
    else:
        config.generator.noise = config.data.get_ref("noise")
    config.validation.update(every=10**9, examples=3)  # sampling is slow, so only the last step is validated
    return config.lock()
