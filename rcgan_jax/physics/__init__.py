"""Measurement operators, masks and coils."""

from rcgan_jax.physics.coils import root_sum_of_squares, sense_combine
from rcgan_jax.physics.compressive import BlockSensing
from rcgan_jax.physics.imaging import Blur, Downsampling, Unknown
from rcgan_jax.physics.mri import MulticoilMRI, SingleCoilMRI, to_kspace
from rcgan_jax.physics.operator import Masking, Operator
from rcgan_jax.physics.sensitivity import espirit
from rcgan_jax.physics.tomography import Radon

__all__ = [
    "BlockSensing",
    "Blur",
    "Downsampling",
    "Masking",
    "MulticoilMRI",
    "Operator",
    "Radon",
    "SingleCoilMRI",
    "Unknown",
    "espirit",
    "root_sum_of_squares",
    "sense_combine",
    "to_kspace",
]
