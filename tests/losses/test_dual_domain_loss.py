import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_relative_error, sample_complex_normal

from rcgan_jax.losses.dual_domain import SIGN_STREAM, DualDomainLoss
from rcgan_jax.models import build_generator
from rcgan_jax.ops.random import fold_in_keys, sample_bernoulli_mask
from rcgan_jax.physics import BlockSensing, Masking, SingleCoilMRI

N, M, SAMPLE_COUNT, SIGMA = 16, 6, 200_000, 0.3
OP = BlockSensing.gaussian(M / N, side=4)
A = OP.matrix
RNG = np.random.default_rng(0)
X = RNG.random((1, 4, 4, 1), np.float32)
W = 0.4 * RNG.standard_normal((N, M), np.float32)
KEYS = jax.random.split(jax.random.key(0), SAMPLE_COUNT)
CLEAN = np.asarray(OP.apply(X))
NOISY = CLEAN + SIGMA * RNG.standard_normal((SAMPLE_COUNT, *CLEAN.shape[1:]), np.float32)


def apply_linear(y, op=None, weights=W):
    return (y.reshape(len(y), -1) @ weights.T).reshape(-1, 4, 4, 1)


def compute_measurement_loss(apply_network, y=NOISY, op=OP, noise=SIGMA, **settings):
    return jax.jit(
        lambda y: DualDomainLoss(noise, **settings).compute_measurement_loss(apply_network, KEYS[: len(y)], y, op)
    )(y)


def test_measurement_loss_is_the_supervised_loss_plus_twice_the_noise_variance():
    z, loss = compute_measurement_loss(lambda y, op: jnp.tanh(2 * apply_linear(y)))
    assert M * loss == pytest.approx(M * float(jnp.mean((OP.apply(z) - CLEAN) ** 2)) + 2 * M * SIGMA**2, rel=0.005)


def test_measurement_loss_of_a_linear_network_matches_the_closed_form_and_sure():
    z, loss = compute_measurement_loss(apply_linear)
    b = A @ W
    bias = np.sum(((b - np.eye(M)) @ CLEAN.ravel()) ** 2)
    assert M * loss == pytest.approx(bias + 2 * SIGMA**2 * np.sum(b**2) + 2 * M * SIGMA**2, rel=0.005)
    sure = M * float(jnp.mean((OP.apply(z) - NOISY) ** 2)) + 2 * SIGMA**2 * np.trace(b)
    assert M * loss == pytest.approx(sure + M * SIGMA**2, rel=0.005)


def test_optimal_weight_is_the_wiener_gain_for_twice_the_noise_variance():
    variance, identity = 0.5, Masking(np.ones(1, "f4"))
    y = np.sqrt(variance + SIGMA**2) * RNG.standard_normal((SAMPLE_COUNT, 4), np.float32)
    low, middle, high = (compute_measurement_loss(lambda y, op, w=w: w * y, y, identity)[1] for w in (0, 0.5, 1))
    optimal_weight = 0.5 - (high - low) / (4 * (high - 2 * middle + low))
    assert optimal_weight == pytest.approx(variance / (variance + 2 * SIGMA**2), abs=0.005)


def test_without_noise_the_target_is_y_and_injected_noise_lies_only_on_measured_points():
    op = SingleCoilMRI(np.arange(16).reshape(4, 4) % 3 == 0)
    y = np.broadcast_to(op.restrict(sample_complex_normal(0, 1, 4, 4, 1)), (20_000, 4, 4, 1))
    network_input, _ = compute_measurement_loss(lambda y, op: y, y, op, noise=0.0, injected_noise=0.1)
    np.testing.assert_allclose(np.std((network_input - y).real, axis=0)[..., 0], 0.1 * op.mask, atol=0.003)
    _, loss = compute_measurement_loss(lambda y, op: 0 * y.real, y, op, noise=0.0, injected_noise=0.1)
    assert loss == pytest.approx(np.mean(np.abs(y) ** 2), rel=1e-3)


def test_hidden_measurements_do_not_reach_the_network_but_count_in_the_loss():
    y = np.broadcast_to(CLEAN, NOISY.shape)
    _, loss = compute_measurement_loss(lambda y, op: OP.adjoint(y), y, noise=0.0, injected_noise=0.0, hidden_share=0.25)
    assert loss == pytest.approx(0.25 * np.mean(CLEAN**2), rel=0.01)


def test_image_loss_of_the_adjoint_is_zero_without_a_transform():
    z = jnp.broadcast_to(OP.apply_normal(X), (8, 4, 4, 1))
    assert DualDomainLoss(0.0).compute_image_loss(lambda y, op: op.adjoint(y), KEYS[:8], z, OP) < 1e-12
    assert DualDomainLoss(0.0, turn="flip").compute_image_loss(lambda y, op: op.adjoint(y), KEYS[:8], z, OP) > 1e-3


def test_image_loss_with_a_fixed_error_matches_the_closed_form():
    z, error, inputs = jnp.broadcast_to(OP.apply_normal(X), (SAMPLE_COUNT, 4, 4, 1)), apply_linear(CLEAN), []

    def apply_network(y, op):
        inputs.append(y)
        return op.adjoint(y) + (error if len(inputs) == 1 else 0)

    loss = DualDomainLoss(0.0).compute_image_loss(apply_network, KEYS, z, OP)
    assert N * loss == pytest.approx(np.sum(error.ravel() ** 2 * (1 + 3 * np.diag(A.T @ A))), rel=0.005)
    assert np.abs(np.mean(inputs[1] - CLEAN, axis=0)).max() < 0.01 * np.abs(error).max()


def test_the_gradient_flows_through_the_target_and_not_through_r_or_the_input():
    keys, y = KEYS[:3], NOISY[:3]
    z = np.asarray(apply_linear(y))
    r = (2 * sample_bernoulli_mask(fold_in_keys(keys, SIGN_STREAM), (4, 4, 1), 0.5) - 1) * (
        apply_linear(OP.apply(z)) - z
    )

    def compute_expected_loss(weights, target):
        target = apply_linear(y, weights=weights) if target is None else target
        image_loss = jnp.mean((apply_linear(OP.apply(z + r), weights=weights) - (target - r)) ** 2)
        return jnp.mean((OP.apply(apply_linear(y, weights=weights)) - y) ** 2) + 0.1 * image_loss

    def compute_actual_loss(weights):
        return DualDomainLoss(0.0, injected_noise=0.0)(lambda y, op: apply_linear(y, weights=weights), keys, y, OP)[
            "loss"
        ]

    gradient = jax.jit(jax.grad(compute_actual_loss))(W)
    assert compute_relative_error(gradient, jax.jit(jax.grad(compute_expected_loss))(W, None)) < 1e-5
    assert compute_relative_error(gradient, jax.jit(jax.grad(compute_expected_loss))(W, z)) > 1e-2


@pytest.mark.parametrize(("width", "parameter_count"), [(32, 781_452), (16, 667_404)])
def test_parameter_counts_match_the_paper(width, parameter_count):
    shapes = jax.eval_shape(build_generator("unrolled", stages=12, width=width).init, KEYS[0], CLEAN, OP)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == parameter_count
