import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_centred_fft2, compute_relative_error, make_equispaced_mask, sample_complex_normal
from scipy.ndimage import gaussian_filter
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, radon, resize

from rcgan_jax import metrics
from rcgan_jax.errors import InputError
from rcgan_jax.io.images import read_image
from rcgan_jax.ops.linalg import compute_inner_product
from rcgan_jax.physics import BlockSensing, Masking, MulticoilMRI, Radon, SingleCoilMRI, masks

RNG = np.random.default_rng(0)
IMAGES = RNG.random((2, 15, 15, 2), np.float32)
OPERATORS = {
    "blocks": (BlockSensing.gaussian(0.3, side=5), IMAGES),
    "odd mask": (SingleCoilMRI(RNG.random((15, 15)) < 0.4), IMAGES),
    "even mask": (SingleCoilMRI(RNG.random((2, 14, 12)) < 0.4), IMAGES[:, :14, :12]),
    "radon": (Radon.evenly(15, 7), IMAGES),
    "pixels": (Masking((RNG.random((15, 15, 1)) < 0.6).astype("f4")), IMAGES),
    "coils": (MulticoilMRI(make_equispaced_mask(24, 2, 6)), sample_complex_normal(0, 2, 8, 24, 3)),
}
KEYS = jax.random.split(jax.random.key(0), 2)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_and_their_subsampled_forms_satisfy_the_adjoint_identity(name):
    base_op, x = OPERATORS[name]

    @jax.jit
    def compute_products(base_op):
        y = base_op.apply(x)
        subsampled, probe = base_op.subsample_measurements(KEYS, y, 0.4), jax.random.normal(KEYS[0], y.shape, y.dtype)
        product_pairs = [
            (compute_inner_product(op.apply(x), probe).ravel(), compute_inner_product(x, op.adjoint(probe)).ravel())
            for op in (base_op, subsampled)
        ]
        return product_pairs, y, subsampled.apply(x), subsampled.restrict(y)

    product_pairs, y, subsampled_y, restricted = compute_products(base_op)
    for left, right in product_pairs:
        np.testing.assert_allclose(left, right, rtol=1e-3, atol=1e-4)
    assert compute_relative_error(subsampled_y, restricted) < 1e-5
    assert 0.02 < compute_relative_error(subsampled_y, y) < 0.98


@pytest.mark.parametrize("name", ["blocks", "odd mask", "even mask"])
def test_pseudo_inverse_matches_numpy(name):
    op, x = OPERATORS[name]
    op, x = jax.tree.map(lambda a: a[0] if a.ndim == 3 else a, op), x[:1, ..., :1]
    columns = np.asarray(op.apply(np.eye(x.size, dtype="f4").reshape(-1, *x.shape[1:]))).reshape(x.size, -1)
    matrix = np.concatenate([columns.real, columns.imag], axis=1).T
    expected = np.linalg.pinv(matrix, 1e-4) @ matrix @ x.ravel()
    assert compute_relative_error(op.pseudo_inverse(op.apply(x)).ravel(), expected) < 1e-4


def test_blocks_are_flattened_row_by_row_and_the_rows_are_orthonormal():
    op = BlockSensing.gaussian(0.25)
    assert op.matrix.shape == (272, 1089)
    np.testing.assert_allclose(op.matrix @ op.matrix.T, np.eye(272), atol=1e-5)
    x = RNG.random((1, 66, 99, 1), np.float32)
    assert compute_relative_error(op.apply(x)[0, 1, 2, 0], op.matrix @ x[0, 33:, 66:].ravel()) < 1e-5
    with pytest.raises(InputError, match="orthonormal"):
        BlockSensing.of(RNG.standard_normal((4, 16)))


def test_subsampling_keeps_the_acs_region():
    op, y = OPERATORS["coils"]
    keep_mask = np.asarray(op.subsample_measurements(KEYS, y, 0.99).mask)
    assert keep_mask[..., 9:15].all() and keep_mask.sum() <= 2 * 8


@pytest.mark.parametrize("size", [64, 45])
def test_ct_agrees_with_scikit_image(size):
    x = gaussian_filter(resize(shepp_logan_phantom(), (size, size)), 1.5).astype("f4")
    op = Radon.evenly(size, 50)
    sinogram = radon(x, np.array(op.degrees), circle=False)
    assert compute_relative_error(op.scale * jax.jit(op.apply)(x[None, ..., None])[0, ..., 0], sinogram) < 2e-3
    reconstruction = jax.jit(op.pseudo_inverse)(sinogram[None, ..., None] / op.scale)[0, ..., 0]
    assert compute_relative_error(reconstruction, iradon(sinogram, np.array(op.degrees), size, circle=False)) < 0.02
    assert 0.9 < np.linalg.norm(jax.jit(op.apply)(np.ones((1, size, size, 1), "f4"))) / size <= 1


@pytest.mark.parametrize("fraction", [0.1, 0.3, 1.0])
def test_radial_masks_reach_the_sampling_fraction(fraction):
    mask = masks.make_radial_mask(64, fraction)
    assert fraction <= mask.mean() < fraction + 0.02 and mask[32].all()


def read_images(directory):
    return [read_image(path).normalise_pixels()[None, ..., :1] for path in sorted(directory.iterdir())]


@pytest.mark.parametrize(
    ("percent", "clean_psnr", "noisy_psnr"),
    [(20, 30.41, 29.18), (30, 33.01, 30.39), (40, 35.14, 30.83), (50, 37.07, 30.87)],
)
def test_zero_filling_gives_the_published_scores(shared_directory, percent, clean_psnr, noisy_psnr):
    data_directory = shared_directory / "data/compressive"
    x = np.concatenate(read_images(data_directory / "mri150_test"))
    op = SingleCoilMRI(np.fft.fftshift(np.load(data_directory / "radial_masks.npz")[f"percent_{percent}"]))

    @jax.jit
    def compute_mean_psnr(op, x, noise):
        return metrics.psnr(x, op.pseudo_inverse(op.apply(x) + op.restrict(noise)).clip(0, 1)).mean()

    noise = sample_complex_normal(0, *x.shape)
    assert compute_mean_psnr(op, x, 0 * noise) == pytest.approx(clean_psnr, abs=0.006)
    assert compute_mean_psnr(op, x, 10 / 255 * noise) == pytest.approx(noisy_psnr, abs=0.02)


@pytest.mark.parametrize(("percent", "expected"), [(10, 6.38), (25, 7.64)])
def test_adjoint_gives_the_reference_psnr_on_set11(shared_directory, percent, expected):
    data_directory = shared_directory / "data/compressive"
    op, scores = BlockSensing.of(np.load(data_directory / f"gaussian_{percent}.npy")), []
    apply_normal = jax.jit(op.apply_normal)
    for x in read_images(data_directory / "Set11"):
        padded = jnp.pad(x, ((0, 0), (0, -x.shape[1] % 33), (0, -x.shape[2] % 33), (0, 0)))
        scores.append(metrics.psnr(x, apply_normal(padded)[:, : x.shape[1], : x.shape[2]].clip(0, 1)))
    assert np.mean(scores) == pytest.approx(expected, abs=0.006)


def compute_numpy_psnr(truth, estimate):
    return -10 * np.log10(np.mean((truth - estimate.clip(0, 1)) ** 2, axis=(1, 2, 3)))


@pytest.mark.parametrize("noise_std", [0, 10 / 255])
def test_zero_filling_psnr_matches_numpy(noise_std):
    x = gaussian_filter(np.random.default_rng(0).random((2, 32, 32, 1), np.float32), (0, 1, 1, 0))
    mask, noise = masks.make_radial_mask(32, 0.3), noise_std * sample_complex_normal(0, *x.shape)
    op = SingleCoilMRI(mask)
    scores = metrics.psnr(x, op.pseudo_inverse(op.apply(x) + op.restrict(noise)).clip(0, 1))
    # A real image has Hermitian k-space, so a point counts twice where its conjugate is not measured.
    weights = mask * (2 - np.roll(mask[::-1, ::-1], 1, axis=(0, 1)))
    zero_filled = compute_centred_fft2(
        weights[..., None] * (compute_centred_fft2(x, (1, 2)) + noise), (1, 2), inverse=True
    ).real
    np.testing.assert_allclose(scores, compute_numpy_psnr(x, zero_filled), atol=0.006)


def test_block_adjoint_psnr_matches_numpy():
    rng = np.random.default_rng(0)
    matrix, x = np.linalg.qr(rng.standard_normal((25, 6)))[0].T, rng.random((1, 12, 9, 1), np.float32)
    padded = np.pad(x, ((0, 0), (0, 3), (0, 1), (0, 0)))
    expected = np.zeros(padded.shape)
    for row, column in np.ndindex(3, 2):
        block = np.s_[0, 5 * row : 5 * row + 5, 5 * column : 5 * column + 5, 0]
        expected[block] = (matrix.T @ matrix @ padded[block].ravel()).reshape(5, 5)
    scores = metrics.psnr(x, jax.jit(BlockSensing.of(matrix).apply_normal)(padded)[:, :12, :9].clip(0, 1))
    np.testing.assert_allclose(scores, compute_numpy_psnr(x, expected[:, :12, :9]), atol=0.006)
