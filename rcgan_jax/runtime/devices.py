"""The devices that a run starts on."""

import logging
from collections import Counter

import jax

from rcgan_jax.errors import InputError

logger = logging.getLogger(__name__)


def log_devices() -> None:
    counts = Counter(device.device_kind for device in jax.devices())
    kinds = ", ".join(f"{count} × {kind}" for kind, count in counts.items())
    logger.info("Devices: %s, on %d host(s), with JAX %s.", kinds, jax.process_count(), jax.__version__)


def check_accelerator() -> None:
    """Even JAX_PLATFORMS=cuda,cpu falls back to the CPU if no GPU is visible."""
    if jax.default_backend() == "cpu":
        raise InputError(
            f"--require-accelerator is set, but JAX found only the CPU on host {jax.process_index()}; check the driver "
            "and the installed extra (cuda12, cuda13 or tpu)"
        )
