"""Simulated multicoil scans: of random head-like phantoms, or of given magnitude images."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from rcgan_jax.ops.fft import compute_centred_fft

NOISE_STD = 0.006  # per coil, relative to a tissue intensity of about 1


def _make_complex_grid(size: int | tuple[int, ...]) -> np.ndarray:
    """Pixel positions as complex numbers, from −1 to 1 each way."""
    rows, columns = ((np.arange(side) - side // 2) / (side / 2) for side in np.broadcast_to(size, 2))
    return columns + 1j * rows[:, None]


def _sample_smooth_phase(rng: Generator, position: np.ndarray) -> np.ndarray:
    return np.exp(1j * (rng.uniform(0, 2 * np.pi) + (position * complex(*rng.normal(0, 0.5, 2))).real))


def simulate_phantom(rng: Generator, size: int) -> np.ndarray:
    """A skull around textured tissue with elliptical inclusions, as a complex image (size, size)."""
    position = _make_complex_grid(size)

    def render_ellipse(centre: complex, axes: np.ndarray, angle: float) -> np.ndarray:
        rotated = (position - centre) * np.exp(1j * angle)
        radius = np.hypot(rotated.real / axes[0], rotated.imag / axes[1])
        return np.clip((1 - radius) * axes.min() * size / 2 + 0.5, 0, 1)  # an edge one pixel wide

    centre = complex(*rng.uniform(-0.05, 0.05, 2))
    axes, tilt = rng.uniform((0.6, 0.75), (0.8, 0.92)), rng.normal(0, 0.15)
    texture = gaussian_filter(rng.standard_normal((size, size)), 1.2)
    tissue = rng.uniform(0.35, 0.55) + 0.05 * texture / texture.std()
    for _ in range(rng.integers(6, 14)):
        offset = complex(*rng.uniform(-0.5, 0.5, 2))
        inclusion = render_ellipse(offset, rng.uniform(0.03, 0.28, 2), rng.uniform(0, np.pi))
        tissue += inclusion * rng.uniform(-0.25, 0.3)
    head, brain = render_ellipse(centre, axes, tilt), render_ellipse(centre, axes - 0.08, tilt)
    magnitude = (head - brain) * rng.uniform(0.7, 1) + brain * tissue.clip(0.02, 1)
    return magnitude * _sample_smooth_phase(rng, position)


def simulate_sensitivities(rng: Generator, coil_count: int, size: int | tuple[int, ...]) -> np.ndarray:
    """Simulate the fields (coils, H, W) of conductors on a ring, normalised to unit total power per pixel."""
    radii = rng.uniform(1.45, 1.7, coil_count)
    centres = radii * np.exp(2j * np.pi * (np.arange(coil_count) + rng.random()) / coil_count)
    offsets = _make_complex_grid(size) - centres[:, None, None]
    fields = np.exp(2j * np.pi * rng.random((coil_count, 1, 1))) / (offsets * np.abs(offsets))
    return fields / np.linalg.norm(fields, axis=0)


def _measure_kspace(rng: Generator, images: np.ndarray, noise_std: float) -> np.ndarray:
    """The noisy k-space of coil images (..., H, W)."""
    real, imaginary = rng.standard_normal((2, *images.shape), images.real.dtype)
    noisy = images + noise_std * (real + 1j * imaginary) / 2**0.5
    return compute_centred_fft(compute_centred_fft(noisy, -2), -1).astype(np.complex64)


def simulate_kspace(rng: Generator, slice_count: int, coil_count: int, size: int) -> np.ndarray:
    phantoms = np.stack([simulate_phantom(rng, size) for _ in range(slice_count)])
    return _measure_kspace(rng, phantoms[:, None] * simulate_sensitivities(rng, coil_count, size), NOISE_STD)


def simulate_from_magnitudes(rng: Generator, volume: np.ndarray, coil_count: int) -> np.ndarray:
    """K-space (slices, coils, H, W) whose root-sum-of-squares images are `volume`, apart from noise."""
    position, fields = _make_complex_grid(volume.shape[1:]), simulate_sensitivities(rng, coil_count, volume.shape[1:])
    peak_intensity = float(np.percentile(volume[volume > 0], 99))
    kspace = np.empty((len(volume), *fields.shape), np.complex64)
    for index, magnitude in enumerate(volume):
        images = np.multiply(magnitude * _sample_smooth_phase(rng, position), fields, dtype=np.complex64)
        kspace[index] = _measure_kspace(rng, images, NOISE_STD * peak_intensity)
    return kspace
