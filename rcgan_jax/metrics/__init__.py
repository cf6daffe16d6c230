"""Measures of image quality, calibration and distribution."""

from rcgan_jax.metrics.calibration import compute_ideal_gain_db, coverage, crps, gain_db
from rcgan_jax.metrics.frechet import FeatureStatistics, cfid, fid
from rcgan_jax.metrics.quality import psnr, ssim

__all__ = ["FeatureStatistics", "cfid", "coverage", "crps", "fid", "gain_db", "compute_ideal_gain_db", "psnr", "ssim"]
