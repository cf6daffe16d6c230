"""Image pairs (x, y) without an operator: an .npz file with arrays x and y, or a directory with x.npy and y.npy."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder
from rcgan_jax.configs import images


def get_config() -> ConfigDict:
    config = images.get_config().unlock()
    config.problem = "paired"
    config.data_consistency = False
    config.data.y_range = placeholder(tuple)  # as data.range, which is x's
    config.data.y_shape = placeholder(tuple)  # training records it
    return config.lock()
