import jax
import jax.extend
import numpy as np
import pytest
import scipy.stats
from helpers import compute_relative_error
from supn_helpers import disable_xla_optimisations, iterate_factor_entries, make_dense_factor, make_random_gaussian  # noqa: F401

from rcgan_jax.errors import InputError
from rcgan_jax.supn import SparseFactor, SparseGaussian, nearest_factor, stencil
from rcgan_jax.supn.distribution import sample_normal_like
from rcgan_jax.supn.factor import count_factor_maps

KEY = jax.random.key(0)
SHAPE = (4, 7, 2)


def compute_covariance(gaussian):
    size, shape = gaussian.mean.size, gaussian.mean.shape
    return np.reshape(gaussian.covariance_times(np.eye(size, dtype=np.float32).reshape(size, *shape)), (size, size))


def make_gaussian(log_diagonal, weights):
    log_diagonal, weights = np.float32(log_diagonal), np.float32(weights)
    return SparseGaussian(np.zeros_like(log_diagonal), SparseFactor(log_diagonal, weights))


@pytest.mark.parametrize(("shape", "radius"), [((9, 7, 2), 2), ((6, 3, 3), 4), ((1, 5, 1), 1), ((3, 2, 1), 0)])
def test_products_solves_and_densities_match_a_dense_factor(shape, radius):
    gaussian, v = make_random_gaussian(shape, radius), make_random_gaussian(shape, 0, seed=1).mean
    entry, dense = (0, shape[1] // 2, shape[2] - 1), make_dense_factor(gaussian.factor, radius)

    @jax.jit
    def compute_outputs(gaussian):
        factor = gaussian.factor
        linear = factor.apply_matrix(v), factor.solve(v), factor.solve(v, transposed=True)
        return *linear, gaussian.covariance_row(entry), gaussian.log_density(v), gaussian.entropy()

    inverse = np.linalg.inv(dense)
    reference = scipy.stats.multivariate_normal(gaussian.mean.ravel(), inverse @ inverse.T)
    expected = [matrix @ v.ravel() for matrix in (dense, inverse, inverse.T)]
    expected += [reference.cov[np.ravel_multi_index(entry, shape)], reference.logpdf(v.ravel()), reference.entropy()]
    for actual, expected_value in zip(compute_outputs(gaussian), expected, strict=True):
        assert compute_relative_error(actual.ravel(), expected_value) < 1e-5


@pytest.mark.parametrize("transposed", [False, True])
def test_gradients_through_the_solve_match_dense_ones(transposed):
    shape, radius = (5, 3, 2), 4
    factor = make_random_gaussian(shape, radius).factor
    rhs, cotangent = make_random_gaussian(shape, 0, (2,), seed=1).mean
    gradient = jax.jit(jax.grad(lambda factor, b: (factor.solve(b, transposed) * cotangent).sum(), (0, 1)))
    factor_gradient, rhs_gradient = gradient(factor, rhs)

    dense = make_dense_factor(factor, radius)
    matrix = dense.T if transposed else dense
    x, v = np.linalg.solve(matrix, rhs.ravel()), np.linalg.solve(matrix.T, cotangent.ravel())
    entry_gradient = -np.outer(x, v) if transposed else -np.outer(v, x)
    weight_gradient = np.zeros(factor.weights.shape)
    for index, row, column in iterate_factor_entries(shape, radius):
        weight_gradient[index] = entry_gradient[row, column]
    assert compute_relative_error(rhs_gradient.ravel(), v) < 1e-5
    assert compute_relative_error(factor_gradient.weights, weight_gradient) < 1e-5
    assert compute_relative_error(factor_gradient.log_diagonal.ravel(), np.diag(entry_gradient) * np.diag(dense)) < 1e-5


def test_zero_weights_give_independent_normals():
    log_diagonal = make_random_gaussian(SHAPE, 0).mean
    actual = compute_covariance(make_gaussian(log_diagonal, np.zeros((5, *SHAPE))))
    np.testing.assert_allclose(actual, np.diag(np.exp(-2 * log_diagonal.ravel())), rtol=1e-5)


def test_one_weight_gives_an_autoregression_along_rows():
    phi, diagonal, weights = 0.8, np.full(SHAPE, 1 / np.sqrt(1 - 0.8**2)), np.zeros((5, *SHAPE))
    diagonal[:, -1] = 1
    weights[stencil(1, 2).index((0, 1, 0))] = -phi * diagonal
    along_row = phi ** np.abs(np.subtract.outer(range(7), range(7)))
    expected = np.kron(np.kron(np.eye(4), along_row), np.eye(2))
    np.testing.assert_allclose(compute_covariance(make_gaussian(np.log(diagonal), weights)), expected, atol=1e-5)


def test_the_coupling_correlates_the_channels_of_a_pixel():
    (d0, d1), kappa, weights = (2.0, 0.5), 0.7, np.zeros((5, *SHAPE))
    weights[-1] = kappa
    actual = compute_covariance(make_gaussian(np.log(np.broadcast_to([d0, d1], SHAPE)), weights))
    cross = -kappa / (d0 * d1**2)
    pixel = [[(1 + kappa**2 / d1**2) / d0**2, cross], [cross, 1 / d1**2]]
    np.testing.assert_allclose(actual, np.kron(np.eye(28), pixel), atol=1e-5)


def test_a_batch_of_samples_whitens_back_to_its_noise():
    batch = make_random_gaussian(SHAPE, 1, (2,))
    samples = batch.sample(KEY, 3)
    noise = jax.vmap(sample_normal_like, (0, None))(jax.random.split(KEY, 3), batch.mean)
    for index in range(2):
        dense = make_dense_factor(jax.tree.map(lambda leaf: leaf[index], batch.factor), 1)  # noqa: B023
        whitened = np.asarray(samples - batch.mean).reshape(3, 2, -1)[:, index] @ dense.T
        assert compute_relative_error(whitened, np.reshape(noise, (3, 2, -1))[:, index]) < 1e-5


def test_entropy_falls_by_one_with_each_log_diagonal():
    assert (jax.grad(SparseGaussian.entropy)(make_random_gaussian(SHAPE, 1)).factor.log_diagonal == -1).all()


def test_the_variance_map_of_a_scaled_gaussian_is_its_covariances_diagonal():
    gaussian = make_random_gaussian(SHAPE, 1)
    actual = gaussian.scale_distribution(np.full((1, 1, 1), 3, np.float32)).variance_map(jax.random.PRNGKey(0), 20_000)
    np.testing.assert_allclose(actual.ravel(), 9 * np.diag(compute_covariance(gaussian)), rtol=0.04)


def test_the_closed_form_factor_recovers_u_from_its_exact_covariance():
    shape, radius = (5, 6, 3), 2
    dense = make_dense_factor(make_random_gaussian(shape, radius).factor, radius)
    residuals = np.sqrt(len(dense)) * np.linalg.inv(dense).T  # their second moments are the covariance
    actual = nearest_factor(np.float32(residuals.reshape(-1, *shape)), radius)
    assert compute_relative_error(make_dense_factor(actual, radius), dense) < 1e-4


@pytest.mark.parametrize(("radius", "channels", "count"), [(4, 2, 83), (1, 3, 18), (0, 1, 1)])
def test_each_of_a_networks_maps_is_used_once(radius, channels, count):
    assert count_factor_maps(radius, channels) == count
    maps = np.arange(1, count + 1, dtype=np.float32).reshape(1, 1, -1)
    factor = jax.jit(SparseFactor.from_maps, static_argnums=1)(maps, channels)
    assert factor.taps == stencil(radius, channels)
    used = np.append(factor.log_diagonal, factor.weights)
    assert sorted(used[used > 0]) == list(range(1, count + 1))


def test_the_solves_memory_grows_with_the_number_of_weights():
    def find_largest_array(jaxpr):
        inner = (find_largest_array(sub) for sub in jax.extend.core.subjaxprs(jaxpr))
        return max([v.aval.size for equation in jaxpr.eqns for v in equation.outvars] + list(inner), default=0)

    image, weights = (jax.ShapeDtypeStruct((*lead, 384, 384, 2), np.float32) for lead in ((), (41,)))
    jaxpr = jax.make_jaxpr(SparseFactor.solve)(SparseFactor(image, weights), image).jaxpr
    assert weights.size < find_largest_array(jaxpr) < 1.25 * weights.size


def test_errors_name_mismatched_shapes():
    gaussian = make_random_gaussian(SHAPE, 1)
    with pytest.raises(InputError, match=r"\(4, 7, 2\)"):
        gaussian.factor.solve(np.zeros((7, 4, 2), np.float32))
    with pytest.raises(InputError, match="row, column, channel"):
        gaussian.covariance_row((4, 0, 0))
    with pytest.raises(InputError, match="do not fit"):
        gaussian.factor.replace(weights=gaussian.factor.weights[:3]).apply_matrix(gaussian.mean)
    with pytest.raises(InputError, match="more than 6 samples"):
        nearest_factor(np.zeros((6, *SHAPE), np.float32), 1)
