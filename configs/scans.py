"""The data, masks and schedule that all configs for multicoil MRI share. Each adds its own network."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder
from rcgan_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config().unlock()
    config.problem = "mri"

    data = config.data  # `path` holds multicoil_train and multicoil_val, or scans to be split by subject
    data.cache_dir = ""  # by default the user's cache directory
    data.cache_workers = placeholder(int)  # scans that are prepared concurrently; by default one per core, up to 16
    data.compact_cache = placeholder(bool)  # 16-bit records; by default true, or the value that the run began with
    data.size = 384  # training images are cropped or padded to this side
    data.size_from_scans = True  # fine-tuning sets `size` to the widest scan's width, unless the mask is fixed
    data.virtual_coils = 8  # training scans are compressed or padded to this many coils
    data.first_slices = placeholder(int)  # of each scan; by default all
    data.acquisition = ""  # keep only scans of this kind, such as "AXT2"
    data.axes = ""  # where the files do not name them, such as "slices,coils,height,width"
    data.combine = "rss"  # how coils become the scored image: "rss" or "sense"
    data.flip = True  # at random
    # Add rough phase, noise, transposes and fewer coils. By default, only to magnitudes whose coils are simulated.
    data.diversify = placeholder(bool)
    # Fraction of steps whose scans are simulated from the batch's magnitudes. By default 0.25 when fine-tuning on
    # fewer than 500 slices, and otherwise 0.
    data.simulated_fraction = placeholder(float)

    config.mask = mask = ConfigDict()
    mask.patterns = ("equispaced", "random")  # also "variable_density"; or ("paper",) alone
    mask.two_dimensional = False
    mask.acceleration = (3.0, 8.0)  # lowest and highest, counting the centre
    mask.centre = (0.04, 0.08)  # fraction of the width that is fully sampled
    mask.ranges = 3  # of acceleration, each with its own SD weight
    mask.file = ""  # one fixed mask instead: .npy, or text

    config.critic.widths = (32, 64, 128, 256)
    config.loss.update(image_weight=0.25, image_scales=(1, 4), penalty_every=4)
    config.optimizer.update(learning_rate=1e-3, warmup_steps=500, average_decay=0.998)
    config.train.update(steps=100_000, batch_size=8, log_every=100, checkpoint_every=5000)
    config.validation.update(every=1000, examples=384, initial_sd_weight=1.1, tuning_rate=0.08)
    return config.lock()


def get_tiny_config() -> ConfigDict:
    """The same at 64×64, for minutes on two CPU cores."""
    config = get_config()
    config.data.update(size=64, diversify=True)
    config.mask.update(acceleration=(2.0, 4.5), centre=(0.1, 0.16))
    config.critic.widths = (8, 16, 32)
    config.optimizer.update(learning_rate=6e-3, warmup_steps=30, average_decay=0.97)
    config.train.update(steps=1650, batch_size=4, log_every=50, checkpoint_every=550)
    config.validation.update(every=75, examples=144, initial_sd_weight=1.15)
    return config
