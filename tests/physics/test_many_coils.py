import jax
import numpy as np
import pytest
from helpers import compute_centred_fft2, compute_relative_error, sample_complex_normal

from rcgan_jax.physics import MulticoilMRI
from rcgan_jax.physics.sensitivity import espirit, estimate_combination_maps
from rcgan_jax.physics.simulation import simulate_kspace


def test_the_maps_of_many_coils_combine_as_those_of_the_coils_they_mix():
    images = np.moveaxis(compute_centred_fft2(simulate_kspace(np.random.default_rng(0), 1, 4, 16), (2, 3), True), 1, -1)
    mixed = (images @ np.linalg.qr(sample_complex_normal(0, 40, 4))[0].T).astype(np.complex64)
    maps = np.asarray(espirit(1e-20 * mixed, MulticoilMRI(np.ones(16)), kernel=3, crop=0))
    assert compute_relative_error(np.abs((maps.conj() * mixed).sum(axis=-1)), np.linalg.norm(images, axis=-1)) < 0.05
    assert np.abs(maps[..., 0].imag).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("coil_count", [32, 128])
def test_the_memory_of_the_combination_maps_is_a_small_multiple_of_the_scans(coil_count):
    y = jax.ShapeDtypeStruct((1, 384, 384, coil_count), np.complex64)
    program = jax.jit(estimate_combination_maps).lower(y, MulticoilMRI(np.ones(384))).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10 * 8 * y.size
