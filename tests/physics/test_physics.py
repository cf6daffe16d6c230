import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sigpy.mri
from helpers import compute_centred_fft2, compute_relative_error, make_equispaced_mask, sample_complex_normal

from rcgan_jax.errors import InputError
from rcgan_jax.physics import Blur, Masking, MulticoilMRI, Operator, Radon, coils, espirit, masks
from rcgan_jax.physics.mri import Sense
from rcgan_jax.physics.sensitivity import estimate_smooth_maps
from rcgan_jax.physics.simulation import NOISE_STD, simulate_kspace, simulate_phantom, simulate_sensitivities


class MatrixOperator(Operator):
    """A minimal user-defined operator, with only `apply` and `domain`."""

    matrix: jax.Array

    def apply(self, x):
        return x @ self.matrix

    def domain(self, y):
        return jax.ShapeDtypeStruct((len(y), len(self.matrix)), y.dtype)


def sample_mask(*shape):
    return np.random.default_rng(0).random(shape) < 0.4


OPERATORS = {
    "columns": (MulticoilMRI(sample_mask(9)), (2, 7, 9, 3)),
    "points": (MulticoilMRI(sample_mask(7, 10)), (2, 7, 10, 3)),
    "per example": (MulticoilMRI(sample_mask(2, 1, 8)), (2, 6, 8, 3)),
    "sense": (Sense(sample_complex_normal(5, 2, 3, 7, 9), sample_mask(1, 1, 9).astype(np.float32)), (2, 7, 9, 1)),
    "masking": (Masking(sample_mask(5).astype(np.float32)), (2, 5)),
    "user's": (MatrixOperator(sample_complex_normal(6, 8, 3)), (2, 8)),
}


@pytest.mark.parametrize(("op", "shape"), OPERATORS.values(), ids=OPERATORS)
def test_adjoint_identity(op, shape):
    x = sample_complex_normal(1, *shape)
    y = sample_complex_normal(2, *op.apply(x).shape)
    np.testing.assert_allclose(np.vdot(y, op.apply(x)), np.vdot(op.adjoint(y), x), rtol=1e-4)
    assert compute_relative_error(op.apply_normal(x), op.adjoint(op.apply(x))) < 1e-5


@pytest.mark.parametrize("shape", [(8, 10), (7, 9), (8, 9)])
@pytest.mark.parametrize("two_dimensional", [False, True])
def test_operator_is_the_centred_masked_transform(shape, two_dimensional):
    x, mask = sample_complex_normal(0, 2, *shape, 3), sample_mask(*shape[not two_dimensional :])
    expected = compute_centred_fft2(compute_centred_fft2(x, (1, 2)) * mask[..., None], (1, 2), inverse=True)
    assert compute_relative_error(MulticoilMRI(mask).apply(x), expected) < 1e-6


def test_default_projection_is_the_nearest_consistent_point():
    op, shape = OPERATORS["user's"]
    x, y = sample_complex_normal(1, *shape), sample_complex_normal(2, 2, 3)
    assert compute_relative_error(op.project(x, y), x + (y - x @ op.matrix) @ np.linalg.pinv(op.matrix)) < 1e-5


def test_correction_solves_its_weighted_least_squares():
    op, shape = OPERATORS["user's"]
    x, y, prior_std = (
        sample_complex_normal(1, *shape),
        sample_complex_normal(2, 2, 3),
        np.linspace(0.2, 2, 8, dtype=np.float32),
    )
    a = np.asarray(op.matrix).T
    expected = np.linalg.solve(a.conj().T @ a + np.diag(prior_std**-2), a.conj().T @ (y - x @ a.T).T).T
    assert compute_relative_error(op.compute_correction(x, op.adjoint(y), prior_std, 20), expected) < 1e-4


@pytest.mark.parametrize("op", [Blur.from_gaussian(1), Radon.evenly(8, 3), MatrixOperator(np.eye(2, 1, dtype="f"))])
def test_a_second_call_outside_jit_compiles_nothing(op, caplog):
    x = np.ones((1, 8, 8, 2) if not isinstance(op, MatrixOperator) else (1, 2), "f")
    with jax.log_compiles():
        op.project(x, op.apply(x))
        assert "Compiling" in caplog.text
        caplog.clear()
        op.project(2 * x, op.apply(x))
    assert "Compiling" not in caplog.text


def test_mask_with_mismatched_width_is_rejected():
    with pytest.raises(InputError, match=r"\(9,\) does not fit"):
        MulticoilMRI(np.ones(9)).apply(sample_complex_normal(0, 1, 8, 8, 2))


def simulate_coil_images(coil_count, size):
    kspace = simulate_kspace(np.random.default_rng(0), 2, coil_count, size)
    return np.moveaxis(compute_centred_fft2(kspace, (2, 3), inverse=True), 1, -1).astype(np.complex64)


def test_compression_matches_the_svd_and_is_invariant_to_the_coil_basis():
    y = simulate_coil_images(6, 24)
    compressed = coils.compress_coils(y, coils.compute_compression_basis(y, 3))
    singular_values = np.linalg.svd(y.reshape(2, -1, 6), compute_uv=False)
    np.testing.assert_allclose(np.linalg.norm(compressed, axis=(1, 2)), singular_values[:, :3], rtol=1e-4)
    mixed = y @ np.linalg.qr(sample_complex_normal(1, 6, 6))[0]
    assert (
        compute_relative_error(coils.compress_coils(mixed, coils.compute_compression_basis(mixed, 3)), compressed)
        < 1e-3
    )


def test_too_few_coils_are_padded_without_loss():
    y = simulate_coil_images(2, 16)
    basis = coils.compute_compression_basis(y, 5)
    assert basis.shape == (2, 2, 5)
    assert compute_relative_error(coils.expand_coils(coils.compress_coils(y, basis), basis), y) < 1e-5


def test_noise_estimate_matches_the_simulated_std_and_is_zero_for_empty_coils():
    x = np.pad(simulate_coil_images(8, 64), ((0, 0), (0, 0), (0, 0), (0, 2)))
    noise_std = coils.estimate_noise_std(MulticoilMRI(make_equispaced_mask(64)).apply(x))
    np.testing.assert_allclose(noise_std[..., :8], NOISE_STD, rtol=0.2)
    assert not noise_std[..., 8:].any()


@pytest.mark.parametrize("shape", [(48, 48), (47, 41), (48, 43)])
def test_espirit_matches_sigpy(shape):
    x = simulate_coil_images(6, 48)[:1, : shape[0], : shape[1]]
    kspace = np.moveaxis(compute_centred_fft2(x[0], (0, 1)), -1, 0)
    expected = sigpy.mri.app.EspiritCalib(kspace, calib_width=16, kernel_width=6, crop=0.7, show_pbar=False).run()
    expected, actual = np.moveaxis(expected, 0, -1), np.asarray(espirit(x, MulticoilMRI(np.ones(shape[1]))))[0]
    assert np.mean(actual.any(axis=-1) != expected.any(axis=-1)) < 0.002
    foreground = np.linalg.norm(x[0], axis=-1) > 0.1
    assert np.abs(actual - expected)[foreground].max() < 1e-3


def test_smooth_maps_recover_the_true_sensitivities_from_eight_columns():
    rng = np.random.default_rng(3)
    image, true_maps = simulate_phantom(rng, 64), np.moveaxis(simulate_sensitivities(rng, 8, 64), 0, -1)
    op = MulticoilMRI(make_equispaced_mask(64, spacing=4))
    maps = estimate_smooth_maps(op.apply(jnp.asarray(image[..., None] * true_maps)[None]), op)[0]
    assert np.abs(coils.sense_combine(true_maps, maps))[np.abs(image) > 0.1].mean() > 0.999


def test_smooth_maps_fit_anatomy_truncated_along_the_readout():
    rng = np.random.default_rng(3)
    image, true_maps = simulate_phantom(rng, 96)[24:72], np.moveaxis(simulate_sensitivities(rng, 8, 96), 0, -1)[24:72]
    op = MulticoilMRI(make_equispaced_mask(96, spacing=4))
    maps = estimate_smooth_maps(op.apply(jnp.asarray(image[..., None] * true_maps)[None]), op)[0]
    correlation = np.abs(coils.sense_combine(true_maps, maps))
    assert all(correlation[row][np.abs(image[row]) > 0.1].mean() > 0.995 for row in (0, -1))


@pytest.mark.parametrize("name", masks.PATTERNS)
@pytest.mark.parametrize("rows", [1, 96])
def test_masks_reach_their_acceleration_over_the_acquired_columns(name, rows):
    acquired = np.abs(np.arange(128) - 63.5) < 48
    mask = masks.PATTERNS[name](np.random.default_rng(0), (rows, 128), acquired, 4.0, 10)
    assert rows * 96 / mask[:, acquired].sum() == pytest.approx(4, rel=0.12 if name == "equispaced" else 0.01)
    assert mask[rows // 2, 59:69].all()


def test_variable_density_mask_is_denser_at_low_frequencies():
    mask = masks.sample_variable_density_mask(np.random.default_rng(0), (128, 128), np.ones(128, bool), 8.0, 0)
    assert mask[48:80, 48:80].mean() > 4 * mask[:16].mean()


def test_paper_mask_has_48_columns():
    assert masks.make_column_mask(masks.PAPER_COLUMNS, masks.PAPER_WIDTH).sum() == 48


def test_no_lapack_call_is_batched_on_a_cpu():
    """Two batched calls at once deadlock XLA's thread pool."""
    y, op = sample_complex_normal(0, 3, 16, 16, 4), MulticoilMRI(np.ones(16))
    lowered = jax.jit(
        lambda y: (coils.compute_compression_basis(y, 2), coils.estimate_noise_std(y), espirit(y, op))
    ).lower(y)
    calls = [line for line in lowered.as_text().splitlines() if "custom_call @lapack" in line]
    assert calls and all('num_batch_dims = "0"' in line for line in calls)
