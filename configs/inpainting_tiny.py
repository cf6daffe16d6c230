"""Inpainting at 28×28, the size of Fashion-MNIST. Nine minutes on one CPU core.

rcgan-jax train --config inpainting_tiny --workdir runs/fashion --config.data.path=/usr/share/datasets/fashion-mnist
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import images


def get_config() -> ConfigDict:
    config = images.get_config().unlock()
    config.problem = "inpainting"
    config.data.size = 28
    config.train.steps = 3400
    config.mask = mask = ConfigDict()
    mask.patterns = ("centre",)  # also "boxes" and "strokes", which are random; each has its own SD weight
    mask.file = ""  # one fixed mask instead: an image or .npy, white where pixels are missing
    return config.lock()
