import numpy as np
import pytest
from helpers import make_equispaced_mask
from skimage.data import shepp_logan_phantom

from rcgan_jax import metrics
from rcgan_jax.physics import MulticoilMRI, classical, root_sum_of_squares
from rcgan_jax.physics.mri import SoftSense


def make_case():
    """A 66×58 phantom in four analytic coils: its coil images, their measurement and the operator."""
    image = shepp_logan_phantom()[6::6, ::7]
    grid = np.linspace(-1, 1, image.shape[0])[:, None] + 1j * np.linspace(-1, 1, image.shape[1])
    maps = 1 / (grid - 1.6 * 1j ** np.arange(4)[:, None, None])
    maps = (maps / np.linalg.norm(maps, axis=0)).astype(np.complex64)
    x = np.moveaxis(maps * image, 0, -1)[None].astype(np.complex64)
    op = MulticoilMRI(make_equispaced_mask(image.shape[1]))
    return x, op.apply(x), SoftSense(maps[None, None], op.get_grid_mask(x))


# The PSNR is that of BART 0.8, from `run_pics` in benchmarks/bart_agreement.py.
@pytest.mark.parametrize(
    ("solve", "weight", "bart_psnr", "tolerance"),
    [(classical.solve_cg_sense, 0.01, 27.961, 0.01), (classical.solve_l1_wavelet, 0.002, 38.127, 0.5)],
)
def test_solvers_agree_with_bart_in_any_units(solve, weight, bart_psnr, tolerance):
    x, y, sense = make_case()
    images = 1e5 * classical.reconstruct_coil_images(solve, 1e-5 * y, sense, weight)
    assert metrics.psnr(*map(root_sum_of_squares, (x, images))).item() == pytest.approx(bart_psnr, abs=tolerance)
