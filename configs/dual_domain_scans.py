"""Multicoil MRI from undersampled scans that have no target. For a GPU or TPU.

rcgan-jax train --config dual_domain_scans --workdir runs/own --config.data.path=DIRECTORY
"""

from ml_collections import ConfigDict
from rcgan_jax.configs import one_network, scans


def use_measured_scans(config: ConfigDict, widths: tuple[int, ...], stages: int) -> ConfigDict:
    """Any multicoil config, with an unrolled network of these sizes."""
    sizes = {"widths": widths, "stages": stages, "solver_steps": 5}
    one_network.use_dual_domain(config).unlock()
    config.problem = "measured_mri"
    config.generator = ConfigDict(
        {"name": "multicoil_trunk", "virtual_coils": config.data.get_ref("virtual_coils"), **sizes}
    )
    config.data.update(diversify=False, simulated_fraction=0.0)
    config.mask.update(ranges=1, warn_outside=False)  # used only for fully sampled scans
    config.loss.update(hidden_share=0.25, image_weight=0.3)
    return config.lock()


def get_config() -> ConfigDict:
    config = use_measured_scans(scans.get_config(), widths=(64, 128, 256), stages=6)
    config.train.steps = 30_000
    return config
