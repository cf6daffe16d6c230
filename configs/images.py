"""What all problems on ordinary images share, with a small CoModGAN. Start from it for a problem of your own."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder
from rcgan_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config().unlock()
    config.data_consistency = None  # by default on, unless there is noise

    data = config.data  # `path` is a directory of images, an .npy array, IDX files as in MNIST, or tfds:NAME
    data.cache_dir = ""  # by default the user's cache directory
    data.tfds_dir = ""  # by default TFDS's own
    data.size = 32  # the side of a training image
    data.fit = "resize"  # each image's central square to that side; or "crop" patches at the image's own scale
    data.channels = placeholder(int)  # 1 or 3; by default 3 if the images have colour
    data.range = placeholder(tuple)  # (black, white) of images that are not 8-bit; by default from the data
    data.flip = False  # left to right, at random
    data.noise = 0.0  # the standard deviation of Gaussian noise on y, where white is 1

    config.generator = generator = ConfigDict({"name": "comodgan"})
    generator.widths = (48, 32, 16, 8)  # at 4×4, 8×8, 16×16, …; the last serves all larger sides
    generator.code_size = 32
    generator.mapping_layers = 2
    generator.sees_mask = placeholder(bool)  # by default where inpainting's mask varies
    generator.dropout = 0.0
    generator.bounded = True  # clip to black and white
    generator.rate = 16.0  # kernels learn this much faster than StyleGAN2's, which suits one rate for them and biases
    config.critic.update(name="patch", widths=(16, 32, 32))
    config.loss.update(adversarial=((0, 0.05),), penalty_every=8, image_weight=0.5, image_scales=(2, 4))
    config.loss.edge_weight = 1.5  # of distance and reward on differences between neighbours, and on their sizes
    config.optimizer.update(learning_rate=8e-3, critic_learning_rate=2e-3)
    config.train.update(steps=2400, batch_size=16, checkpoint_every=1000)
    config.validation.update(every=200, examples=512, initial_sd_weight=1.2)
    return config.lock()
