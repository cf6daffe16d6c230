import jax
import numpy as np
import pytest
from helpers import compute_relative_error, make_equispaced_mask, sample_complex_normal

from rcgan_jax.ops.linalg import solve_conjugate_gradient
from rcgan_jax.physics import MulticoilMRI
from rcgan_jax.physics.mri import Sense, SoftSense
from rcgan_jax.physics.sensitivity import estimate_map_sets
from rcgan_jax.physics.simulation import simulate_phantom, simulate_sensitivities


def test_the_second_set_of_maps_spans_wrapped_anatomy():
    rng = np.random.default_rng(0)
    full_view = np.moveaxis(simulate_phantom(rng, 64) * simulate_sensitivities(rng, 8, 64), 0, -1).astype(np.complex64)
    x = full_view[None, :, 16:48] + np.concatenate([full_view[:, 48:], full_view[:, :16]], axis=1)
    op = MulticoilMRI(make_equispaced_mask(32, acs_width=16))
    maps = np.asarray(jax.jit(estimate_map_sets)(op.apply(x), op)[0][0])
    np.testing.assert_allclose(np.einsum("schw,tchw->hwst", maps.conj(), maps) - np.eye(2), 0, atol=0.02)
    one_set_error, two_set_error = (
        compute_relative_error(np.einsum("schw,sdhw,hwd->hwc", maps[:set_count], maps[:set_count].conj(), x[0]), x[0])
        for set_count in (1, 2)
    )
    assert one_set_error > 0.15 and two_set_error < one_set_error / 3


def test_the_regularised_solver_agrees_with_a_dense_solve():
    op = SoftSense(
        sample_complex_normal(0, 1, 2, 3, 2, 6) / 3, make_equispaced_mask(6, 2, 2).astype(np.float32)[None, None]
    )
    rhs, prior_std = sample_complex_normal(1, 1, 2, 2, 6), np.random.default_rng(2).uniform(0.5, 2, (1, 2, 2, 6))
    matrix = np.asarray(jax.vmap(op.apply)(np.eye(24, dtype=np.complex64).reshape(24, 1, 2, 2, 6))).reshape(24, -1).T
    expected = np.linalg.solve(matrix.conj().T @ matrix + np.diag(prior_std.ravel() ** -2), rhs.ravel())
    assert compute_relative_error(op.solve_regularised(rhs, prior_std, 24).ravel(), expected) < 1e-4


@pytest.mark.parametrize("row_count", [1, 7])
@pytest.mark.parametrize("set_count", [1, 2])
def test_the_solvers_shorter_last_iteration_equals_a_full_one(row_count, set_count):
    maps, mask = sample_complex_normal(0, 2, 2, 3, 7, 9), np.random.default_rng(0).random((2, row_count, 9)) < 0.5
    op, shape = (SoftSense(maps, mask), (2, 2, 7, 9)) if set_count == 2 else (Sense(maps[:, 0], mask), (2, 7, 9, 1))
    rhs, prior_std = sample_complex_normal(1, *shape), np.float32(2)
    expected = solve_conjugate_gradient(lambda x: op.apply_normal(x) + x / prior_std**2, rhs, 2)
    assert compute_relative_error(op.solve_regularised(rhs, prior_std, 2), expected) < 1e-5
