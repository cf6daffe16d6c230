"""Time SUPN's default fit on one slice, beside part of the paper's 60,000 steps of 30 samples."""

import argparse
from pathlib import Path

import jax
import numpy as np
from timing import run_timed

import rcgan_jax
from rcgan_jax import supn
from rcgan_jax.io.scans import read_scan
from rcgan_jax.physics import masks
from rcgan_jax.problems.mri import make_mri_operator

KEY = jax.random.key(0)
PAPER = supn.Variational()


def time_fits(args):
    scan = read_scan(args.scan)
    x, width = scan.compute_ground_truth(scan.row_count)[0][None, len(scan) // 2], len(scan.acquired)
    op = make_mri_operator(
        masks.sample_uniform_mask(np.random.default_rng(0), (1, width), scan.acquired, 3, width // 8), scan.acquired
    )
    inputs = (rcgan_jax.load(args.run), op.apply(x), op)
    _, fit = run_timed(lambda *inputs: supn.fit_posterior(*inputs).mean, *inputs)
    _, total = run_timed(lambda sampler, y, op: sampler.sample(KEY, y, op, 32), *inputs)
    # The difference of two run times excludes the initialisation. Each has the stages in proportion.
    short, long = (
        run_timed(lambda *inputs, n=steps: supn.fit_posterior(*inputs, fit=supn.Variational(n)), *inputs)[1]
        for steps in (args.steps, 2 * args.steps)
    )
    paper = (long - short) / args.steps * PAPER.steps
    print(f"{x.shape[1]}×{x.shape[2]}, {x.shape[3]} coils.", end=" ")
    print(f"Default fit: {fit:.2f} s, and {total:.2f} s with 32 samples.")
    print(f"The paper's schedule: {paper:.0f} s, which is {paper / fit:.0f}× and {paper / total:.0f}× as long.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("scan", type=Path, help="fully sampled")
    parser.add_argument("--steps", type=int, default=30, help="the number of timed steps")
    time_fits(parser.parse_args())
