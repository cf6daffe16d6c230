"""Seeded images and weights, shared by the tests and the scripts that store reference outputs."""

import zlib
from pathlib import Path

import numpy as np

ANSWERS_DIRECTORY = Path(__file__).parent


def make_rng(name):
    return np.random.RandomState(zlib.crc32(name.encode()))  # unlike Generator's, this stream never changes


def make_images(kind):
    """Noisy sinusoids in [0, 1]. Odd, unequal sides expose errors in padding, pooling and resizing."""
    shape = {"grey": (2, 37, 50), "colour": (2, 45, 34, 3), "large": (1, 330, 301)}[kind]
    rng = make_rng(kind)
    wave = np.sin(np.tensordot(rng.uniform(0.1, 1, len(shape)), np.indices(shape), 1))
    return (0.5 + 0.3 * wave + rng.uniform(-0.15, 0.15, shape)).astype(np.float32)


def make_distorted_images(kind):
    """The first image slightly noisier, and the second much noisier."""
    clean = make_images(kind)
    noise = make_rng("noise").uniform(-1, 1, clean.shape)
    return np.clip(clean + (noise.T * [0.05, 0.4]).T, 0, 1).astype(np.float32)


def make_seeded_weight(name, shape):
    """A substitute for a checkpoint tensor, scaled so that activations neither vanish nor explode."""
    values = make_rng(name).uniform(-1, 1, shape)
    if len(shape) == 4:
        values *= np.sqrt(6 / np.prod(shape[1:]))
    else:
        values = 0.2 * values + name.endswith(("weight", "running_var"))
    return values.astype(np.float32)
