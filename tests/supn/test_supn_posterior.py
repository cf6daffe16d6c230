"""The fits, on priors whose posterior is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import compute_centred_fft2, compute_relative_error, make_equispaced_mask, sample_complex_normal
from supn_helpers import disable_xla_optimisations, make_dense_factor, make_random_gaussian  # noqa: F401

from rcgan_jax.errors import InputError
from rcgan_jax.physics import Masking, MulticoilMRI, Operator, masks, to_kspace
from rcgan_jax.physics.mri import Sense
from rcgan_jax.supn import Alternating, SparseFactor, SparseGaussian, Variational
from rcgan_jax.supn.exact import ExactPosterior
from rcgan_jax.supn.likelihood import Likelihood
from rcgan_jax.supn.prior import Prior
from rcgan_jax.supn.variational import Approximation, LatentGaussian, compute_elbo

KEY = jax.random.key(0)
NOISE = 0.2


class PapersOperator(Operator):
    """The measured entries of the unnormalised transform, for a central square."""

    def apply(self, x):
        return np.sqrt(48) * to_kspace(x)[:, masks.make_central_block((6, 8), 4)]

    def domain(self, y):
        return jax.ShapeDtypeStruct((len(y), 6, 8, 1), y.dtype)


def convert_to_real(x):
    return np.concatenate([x.real, x.imag], axis=-1) if np.iscomplexobj(x) else np.asarray(x)


def compute_dense_posterior(prior, radius, op, y, noise=NOISE):
    """The mean, the covariance and log p(y) of one example."""
    size, shape = prior.mean.size, prior.mean.shape[1:]
    units = np.eye(size, dtype=np.float32).reshape(size, *shape)
    units = units[..., :1] + 1j * units[..., 1:] if np.iscomplexobj(y) else units
    forward = convert_to_real(np.asarray(jax.jit(op.apply)(units))).reshape(size, -1).T.astype(float)
    factor, mean, y = make_dense_factor(prior.factor, radius), prior.mean.ravel(), convert_to_real(y).ravel()
    cross = np.linalg.inv(factor.T @ factor) @ forward.T
    y_covariance = forward @ cross + noise**2 * np.eye(len(y))
    covariance = np.linalg.inv(factor.T @ factor + forward.T @ forward / noise**2)
    evidence = scipy.stats.multivariate_normal(forward @ mean, y_covariance).logpdf(y)
    return mean + cross @ np.linalg.solve(y_covariance, y - forward @ mean), covariance, evidence


def make_constant_prior(gaussian):
    latents = jnp.zeros((len(gaussian.mean), 2))
    return Prior(lambda x: (latents, latents), lambda z: gaussian, jax.eval_shape(lambda: gaussian.mean))


def make_inpainting_problem(shape):
    op = Masking(np.float32(np.random.default_rng(0).random(shape) < 0.5))
    return op, op.apply(make_random_gaussian(shape, 0, (1,), seed=2).mean)


def make_three_coil_problem():
    op = Sense(sample_complex_normal(0, 1, 3, 6, 8) / 2, np.float32(make_equispaced_mask(8, 4, 2))[None, None])
    return op, np.asarray(jax.jit(op.apply)(sample_complex_normal(1, 1, 6, 8, 1)))


@pytest.mark.parametrize("problem", [make_three_coil_problem, lambda: make_inpainting_problem((6, 8, 2))])
def test_with_a_constant_decoder_the_default_fit_is_the_dense_posterior(problem):
    prior, (op, y) = make_random_gaussian((6, 8, 2), 2, (1,)), problem()

    @jax.jit
    def fit_posterior(y):
        posterior = Alternating(2, 1e-5)(make_constant_prior(prior), Likelihood.from_measurement(op, y, NOISE))
        return posterior.mean, posterior.covariance_row((2, 3, 1)), posterior.sample(KEY, 2000)

    (actual, row, samples), (mean, covariance, _) = fit_posterior(y), compute_dense_posterior(prior, 2, op, y)
    assert compute_relative_error(actual.ravel(), mean) < 1e-4
    assert compute_relative_error(row.ravel(), covariance[np.ravel_multi_index((2, 3, 1), (6, 8, 2))]) < 1e-4
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (np.reshape(samples, (2000, -1)) - mean).T)
    moments = whitened @ whitened.T / 2000
    assert np.abs(moments - np.eye(96)).max() < 0.12
    assert np.trace(moments) / 96 == pytest.approx(1, abs=0.01)


def test_the_means_gradient_matches_the_dense_posteriors():
    prior, (op, y) = make_random_gaussian((6, 8, 2), 2, (1,)), make_inpainting_problem((6, 8, 2))
    compute_gradient = jax.jit(
        jax.grad(
            lambda y: ExactPosterior.from_prior(prior, Likelihood.from_measurement(op, y, NOISE), 1e-5).mean[0, 0, 0, 0]
        )
    )
    expected = compute_dense_posterior(prior, 2, op, y)[1][0] * op.mask.ravel() / NOISE**2
    assert compute_relative_error(compute_gradient(y).ravel(), expected) < 1e-3


def test_under_a_white_prior_only_the_measured_modes_narrow():
    mask, std = masks.make_central_block((6, 8), 4), 1.5
    prior = make_random_gaussian((6, 8, 2), 0, (1,))
    prior = prior.replace(factor=SparseFactor(0 * prior.mean - np.float32(np.log(std)), 0 * prior.factor.weights))

    @jax.jit
    def compute_row(y):
        return ExactPosterior.from_prior(
            prior, Likelihood.from_measurement(MulticoilMRI(mask), y, NOISE), 1e-6
        ).covariance_row((3, 4, 0))

    centre = np.asarray(compute_row(sample_complex_normal(0, 1, 6, 8, 1)))[0]
    variances = np.sqrt(48) * compute_centred_fft2(centre[..., 0] + 1j * centre[..., 1], (0, 1))
    np.testing.assert_allclose(variances, np.where(mask, 1 / (std**-2 + NOISE**-2), std**2), atol=1e-4)


def test_the_papers_operator_equals_multicoil_mri_up_to_scale():
    op, x, y = PapersOperator(), sample_complex_normal(0, 2, 6, 8, 1), sample_complex_normal(1, 2, 16, 1)
    mri_op = MulticoilMRI(masks.make_central_block((6, 8), 4))
    forward, back, round_trip, normal, mri_normal = jax.jit(
        lambda: (op.apply(x), op.adjoint(y), op.apply(op.adjoint(y)), op.apply_normal(x), mri_op.apply_normal(x))
    )()
    assert np.vdot(y, forward) == pytest.approx(np.vdot(back, x), rel=1e-5)
    assert compute_relative_error(round_trip, 48 * y) < 1e-5
    assert compute_relative_error(normal, 48 * np.asarray(mri_normal)) < 1e-5


@pytest.mark.parametrize(("fraction", "side"), [(0.025, 20), (0.05, 28), (0.1, 40), (0.2, 56), (0.4, 80)])
def test_central_masks_have_the_papers_sides(fraction, side):
    expected = np.zeros((128, 128), bool)
    expected[64 - side // 2 : 64 + side // 2, 64 - side // 2 : 64 + side // 2] = True
    assert (masks.make_low_pass_mask(None, (128, 128), np.ones(128, bool), 1 / fraction, 0) == expected).all()


def test_the_evidence_minus_the_elbo_is_the_kl_divergence():
    shape = (2, 3, 1)
    prior, (op, y) = make_random_gaussian(shape, 1, (1,)), make_inpainting_problem(shape)
    mean, covariance, evidence = compute_dense_posterior(prior, 1, op, y, noise=1.0)
    image = make_random_gaussian(shape, 1, (1,), seed=3).replace(mean=np.float32(mean + 0.2).reshape(1, *shape))
    latent = LatentGaussian(jnp.array([[0.3, -0.2]]), jnp.log(jnp.array([[0.8, 1.2]])), jnp.full((1, 2, 2), 0.4))

    def compute_kl_divergence(offset, covariance, reference):
        ratio = np.linalg.solve(reference, covariance)
        trace_and_distance = np.trace(ratio) + offset @ np.linalg.solve(reference, offset)
        return (trace_and_distance - len(offset) - np.linalg.slogdet(ratio)[1]) / 2

    factor, root = make_dense_factor(image.factor, 1), np.array([[0.8, 0], [0.4, 1.2]])
    gap = compute_kl_divergence(np.full(6, 0.2), np.linalg.inv(factor.T @ factor), covariance)
    gap += compute_kl_divergence(np.array([0.3, -0.2]), root @ root.T, np.eye(2))
    bound = jax.jit(
        lambda q: compute_elbo(q, make_constant_prior(prior), Likelihood.from_measurement(op, y, 1.0), KEY, 100_000)
    )
    assert gap > 1
    assert evidence - bound(Approximation(latent, image))[0] == pytest.approx(gap, abs=0.05)


def test_the_variational_fit_finds_a_posterior_that_its_family_holds():
    """x given z is N(z, 1) at both pixels, and y sees the first. The best q(x)q(z) has the exact mean."""
    shape, y = (1, 1, 2, 1), np.float32([3.0, 0]).reshape(1, 1, 2, 1)
    unit = SparseFactor(jnp.zeros(shape), jnp.zeros((1, 0, 1, 2, 1)))
    prior = Prior(
        lambda x: (jnp.zeros((1, 1)),) * 2,
        lambda z: SparseGaussian(z[:, :, None, None] * jnp.ones(shape), unit),
        jax.ShapeDtypeStruct(shape, jnp.float32),
    )
    likelihood = Likelihood.from_measurement(Masking(np.float32([[1], [0]])), y, 0.5)
    actual = jax.jit(lambda: Variational(3000, 30, 1e-2)(prior, likelihood))()
    np.testing.assert_allclose(actual.mean.ravel(), np.array([2, 1]) * 3 / (2 + 0.25), atol=0.03)
    np.testing.assert_allclose(np.exp(2 * actual.factor.log_diagonal.ravel()), [1 + 4, 1], rtol=0.05)


def test_the_noise_is_raised_to_a_larger_misfit_and_never_lowered():
    op, y = make_inpainting_problem((6, 8, 2))
    likelihood = Likelihood.from_measurement(op, y, NOISE, measured_count=op.mask.sum()[None])
    update_noise_std = jax.jit(lambda x: likelihood.update_noise_std(x).noise_std[0])
    assert [update_noise_std(y + 0.5), update_noise_std(y + 0.1)] == pytest.approx([0.5, NOISE], rel=1e-5)


def test_vectors_and_bad_settings_are_rejected():
    with pytest.raises(InputError, match="needs images"):
        Likelihood.from_measurement(Masking(np.ones(4)), np.ones((1, 4), np.float32), NOISE)
    with pytest.raises(InputError, match="rounds"):
        Alternating(rounds=0)
    with pytest.raises(InputError, match="steps"):
        Variational(steps=0)
