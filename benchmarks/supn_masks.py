"""Score one SUPN run under masks of several sampling fractions: PSNR, and the coverage of 95% intervals."""

import argparse
from pathlib import Path

import jax
import numpy as np

import rcgan_jax
from rcgan_jax import metrics
from rcgan_jax.evaluation.scoring import OBJECT_THRESHOLD
from rcgan_jax.io.scans import find_scans, read_scan
from rcgan_jax.ops.spatial import get_centre_slices
from rcgan_jax.physics import masks, root_sum_of_squares, views
from rcgan_jax.problems.mri import make_mri_operator

SAMPLES = 40  # a 95% interval needs 39
CENTRE = 0.1  # fraction of the width that is always measured


@jax.jit(static_argnames="target")
def score_slice(sampler, key, x, op, target):
    y, centre = op.apply(x), get_centre_slices(x.shape[1:3], target)
    samples = sampler.sample(key, y, op, SAMPLES, view=views.rss)[:, :, *centre]
    truth, zero_filled = (root_sum_of_squares(images)[:, *centre] for images in (x, y))
    average, head_mask = samples.mean(axis=1), truth > OBJECT_THRESHOLD
    by_std = abs(truth - average) < 1.96 * samples.std(axis=1, ddof=1)
    covered = [(inside * head_mask).sum() for inside in (metrics.coverage(truth, samples, 0.95), by_std)]
    return metrics.psnr(truth, zero_filled)[0], metrics.psnr(truth, average)[0], head_mask.sum(), *covered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("scans", type=Path, help="fully sampled")
    parser.add_argument("--patterns", nargs="+", default=["random", "central"], choices=masks.PATTERNS)
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.1, 0.2, 0.4])
    parser.add_argument("--every", type=int, default=1, help="score every n-th slice")
    args = parser.parse_args()
    sampler, scans = rcgan_jax.load(args.run), [read_scan(path) for path in find_scans(args.scans)]
    print("| Mask | Fraction | Slices | Zero filling | PSNR | 95% coverage in the head | … of mean ± 1.96 SD |")
    for pattern in args.patterns:
        for fraction in args.fractions:
            rng, rows = np.random.default_rng(0), []
            for scan in scans:
                width = len(scan.acquired)
                shape = (scan.row_count if pattern == "central" else 1, width)
                for x in scan.compute_ground_truth(scan.row_count)[0][:: args.every]:
                    mask = masks.PATTERNS[pattern](rng, shape, scan.acquired, 1 / fraction, round(CENTRE * width))
                    op = make_mri_operator(mask, scan.acquired)
                    rows.append(score_slice(sampler, jax.random.key(len(rows)), x[None], op, scan.target_size))
            input_psnr, psnr, head_mask, by_rank, by_std = np.mean(jax.device_get(rows), axis=0)
            print(
                f"| {pattern} | {fraction:.3g} | {len(rows)} | {input_psnr:.2f} dB | {psnr:.2f} dB "
                f"| {by_rank / head_mask:.1%} | {by_std / head_mask:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
