"""Random augmentations of fully sampled coil images (size, size, coils)."""

import numpy as np
import scipy  # scipy.ndimage is imported lazily
from numpy.random import Generator


def flip_randomly(x: np.ndarray, rng: Generator) -> np.ndarray:
    x = x[::-1] if rng.random() < 0.5 else x
    return x[:, ::-1].conj() if rng.random() < 0.5 else x  # conjugation preserves the padded columns


def _transpose_image(x: np.ndarray, rng: Generator) -> np.ndarray:
    return x.swapaxes(0, 1)


def _perturb_phase(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Add the phase of B0 inhomogeneity, local susceptibility peaks and a thin chemical-shift offset."""

    def sample_field(smoothness: float) -> np.ndarray:
        values = scipy.ndimage.gaussian_filter(rng.standard_normal(x.shape[:2]), smoothness * len(x), mode="wrap")
        return values / values.std()

    broad, fine = sample_field(rng.uniform(0.06, 0.15)), sample_field(0.015)
    phase = rng.uniform(0, 1.5) * broad + rng.uniform(0, 0.5) * broad**3 + rng.uniform(0, 0.15) * fine
    phase += rng.normal(0, 0.7) * (np.abs(sample_field(0.1)) < 0.2)
    return x * np.exp(1j * phase).astype(x.dtype)[..., None]


def _add_noise(x: np.ndarray, rng: Generator) -> np.ndarray:
    noise = rng.standard_normal((*x.shape, 2), np.float32).view(np.complex64)[..., 0]
    return x + np.float32(10 ** rng.uniform(-2.4, -1.6)) * noise * x.any(axis=(0, 1))


def _reduce_coil_count(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Mix the coils into fewer random virtual coils, and zero-pad to the original coil count."""
    coil_count = x.shape[-1]
    shape = (coil_count, coil_count)
    mixing = np.linalg.qr(rng.standard_normal(shape) + 1j * rng.standard_normal(shape))[0]
    active_count = rng.integers(1, coil_count // 2 + 2)
    # einsum avoids BLAS threads, which would contend with the training step.
    mixed = np.einsum("hwc,cd->hwd", x, (mixing[:, :active_count] * np.sqrt(coil_count / active_count)).astype(x.dtype))
    return np.pad(mixed, ((0, 0), (0, 0), (0, coil_count - mixed.shape[-1])))


AUGMENTATION_PROBABILITIES = {_transpose_image: 0.25, _perturb_phase: 0.45, _reduce_coil_count: 0.2, _add_noise: 0.25}


def augment_coil_images(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply each augmentation with its probability, to cover variation that a small or simulated dataset lacks."""
    for augment, probability in AUGMENTATION_PROBABILITIES.items():
        if rng.random() < probability:
            x = augment(x, rng)
    return x
