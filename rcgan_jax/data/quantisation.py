"""Coil images as 16-bit integers. They are quantised in k-space, so that padded and unmeasured points stay zero."""

import numpy as np
import scipy  # which imports scipy.fft on first use

INT16_MAX = 2**15 - 1
MIN_STEP = 1e-30  # for a column of zeros


def quantise_image(image: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Transform `image` (H, W, coils) along `axes`. Return integers (H, W, 2·coils) and their steps (W, 2·coils)."""
    parts = np.ascontiguousarray(scipy.fft.fftn(image, axes=axes), np.complex64).view(np.float32)
    steps = np.maximum(np.abs(parts).max(axis=0) / INT16_MAX, MIN_STEP)
    return np.rint(parts / steps).astype(np.int16), steps


def dequantise_image(integers: np.ndarray, steps: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return scipy.fft.ifftn((integers * steps).view(np.complex64), axes=axes, overwrite_x=True)
