"""Time SUPN's triangular solve beside SciPy's, on a synthetic factor of radius 4 with two channels."""

import argparse
import timeit

import jax
import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular
from timing import read_clock

from rcgan_jax.supn import SparseFactor, stencil

RADIUS, CHANNELS = 4, 2


def convert_to_scipy(factor):
    """U with a unit diagonal, in the format and precision that SciPy solves fastest, and the diagonal."""
    banded = factor.build_matrix()
    bands, size = np.asarray(banded.bands), factor.log_diagonal.size
    diagonals = [(band / bands[0])[: size - offset] for band, offset in zip(bands, banded.offsets, strict=True)]
    return scipy.sparse.diags_array(diagonals, offsets=banded.offsets, format="csc"), bands[0][:, None]


def measure_milliseconds(function, repeats):
    jax.block_until_ready(function())
    return 1e3 * min(
        timeit.repeat(lambda: jax.block_until_ready(function()), timer=read_clock, number=1, repeat=repeats)
    )


def print_timings(side, samples, repeats):
    rng, shape = np.random.default_rng(0), (side, side, CHANNELS)
    weights = 0.03 * rng.standard_normal((len(stencil(RADIUS, CHANNELS)), *shape), np.float32)
    factor = jax.device_put(SparseFactor(0.1 * rng.standard_normal(shape, np.float32), weights))
    rhs = jax.device_put(rng.standard_normal((samples, *shape), np.float32))
    (matrix, diagonal), columns = convert_to_scipy(factor), np.asarray(rhs).reshape(samples, -1).T

    def solve_with_scipy():
        return spsolve_triangular(matrix, columns / diagonal, lower=False, unit_diagonal=True, overwrite_A=True)

    solve = jax.jit(SparseFactor.solve).lower(factor, rhs).compile()
    gradient = jax.jit(jax.grad(lambda factor: (factor.solve(rhs) ** 2).sum()))
    jax_ms, scipy_ms, gradient_ms = (
        measure_milliseconds(function, repeats)
        for function in (lambda: solve(factor, rhs), solve_with_scipy, lambda: gradient(factor))
    )
    error = np.abs(np.reshape(solve(factor, rhs), (samples, -1)).T - solve_with_scipy()).max()
    scratch, inputs = solve.memory_analysis().temp_size_in_bytes / 1e6, (weights.nbytes + rhs.nbytes) / 1e6
    print(
        f"| {side}×{side} | {samples} | {jax_ms:.1f} | {scipy_ms:.1f} | {gradient_ms:.0f} "
        f"| {scratch:.0f} | {inputs:.0f} | {error:.0e} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 384])
    parser.add_argument("--samples", type=int, nargs="+", default=[1, 30])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    print("| Size | Samples | JAX, ms | SciPy, ms | JAX with gradient, ms | Scratch, MB | Inputs, MB | Difference |")
    for samples in args.samples:
        for side in args.sizes:
            print_timings(side, samples, args.repeats)


if __name__ == "__main__":
    main()
