"""Random multicoil scans and masks, simulated on the device from magnitude images."""

from rcgan_jax.physics.simulator.acquisition import simulate_coil_images, simulate_scan

__all__ = ["simulate_coil_images", "simulate_scan"]
