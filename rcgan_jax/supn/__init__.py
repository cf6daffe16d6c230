"""Structured uncertainty (SUPN): Gaussians over images, and their fit to a measurement."""

from rcgan_jax.supn.alternating import Alternating
from rcgan_jax.supn.distribution import ImageGaussian, SparseGaussian
from rcgan_jax.supn.factor import SparseFactor, stencil
from rcgan_jax.supn.fitting import fit_posterior, modelled_image
from rcgan_jax.supn.projection import nearest_factor
from rcgan_jax.supn.variational import Variational

__all__ = [
    "Alternating",
    "ImageGaussian",
    "SparseFactor",
    "SparseGaussian",
    "Variational",
    "fit_posterior",
    "modelled_image",
    "nearest_factor",
    "stencil",
]
