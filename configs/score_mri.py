"""A score-based prior for multicoil MRI at 384×384, sampled by annealed Langevin dynamics. For a GPU or TPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import one_network, scans


def get_config() -> ConfigDict:
    config = one_network.use_score(scans.get_config())
    config.generator.update(widths=(64, 128, 256, 256), stages=3)
    config.generator.sampler.levels = 500
    config.validation.update(every=25_000, examples=24)
    return config
