"""E2E-VarNet at its published size, on the masks and data of `mri`. For a GPU or TPU."""

from ml_collections import ConfigDict
from rcgan_jax.configs import one_network, scans


def use_varnet(config: ConfigDict) -> ConfigDict:
    generator = {"name": "varnet", "cascades": 12, "width": 18, "pools": 4, "maps_width": 8, "maps_pools": 4}
    one_network.use_method(
        config, "supervised", generator | {"virtual_coils": config.data.get_ref("virtual_coils")}, distance="ssim"
    )
    config.data_consistency = False  # its own is soft, and learned
    return config


def get_config() -> ConfigDict:
    return use_varnet(scans.get_config())
