"""Time the first and a later call of every public function, outside any jit, on one small and one large example."""

import argparse
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from commands import SCAN_SHAPES
from timing import format_cold_and_warm

import rcgan_jax
from rcgan_jax import conformal, metrics, physics, posterior, stablehlo, supn
from rcgan_jax.metrics.features import load_features
from rcgan_jax.metrics.perceptual import load_perceptual
from rcgan_jax.physics import masks
from rcgan_jax.physics.simulation import simulate_kspace
from rcgan_jax.physics.views import rss

Rows = Iterator[tuple[str, Callable[[], object]]]
FEATURES = {"small": (256, 32), "large": (4096, 512)}  # examples, dimensions


def iterate_mri_calls(directory: Path, size: str) -> Rows:
    _, coils, side = SCAN_SHAPES[size]
    kspace = simulate_kspace(np.random.default_rng(0), 1, coils, side)
    x = np.moveaxis(np.fft.fftshift(np.fft.ifft2(kspace), (2, 3)), 1, -1).astype("F")
    op = physics.MulticoilMRI((np.arange(side) % 3 == 0) | (abs(np.arange(side) - side // 2) < side / 12))
    yield "`MulticoilMRI.apply`, `project`", lambda: op.project(x, op.apply(x))
    y, key = op.apply(x), jax.random.key(0)
    yield (
        "`to_kspace`, `root_sum_of_squares`, `sense_combine`",
        lambda: (
            physics.root_sum_of_squares(physics.to_kspace(x)),
            physics.sense_combine(x, y),
        ),
    )
    yield "`espirit`", lambda: physics.espirit(y, op)
    yield "`load`", lambda: rcgan_jax.load(directory / "mri_tiny_small")
    sampler = rcgan_jax.load(directory / "mri_tiny_small")
    yield "`Sampler.sample`", lambda: sampler.sample(key, y, op, view=rss)
    yield "`Sampler.reconstruct`", lambda: sampler.reconstruct(y, op, view=rss)
    yield "`summarise`, `detection_probability`", lambda: posterior.summarise(sampler, key, y, op, view=rss)
    yield "`to_program`", lambda: stablehlo.to_program(sampler, y, physics.MulticoilMRI(op.mask[None, None]))

    prior = rcgan_jax.load(directory / "supn_tiny_small")
    yield "`fit_posterior`", lambda: supn.fit_posterior(prior, y, op)
    yield "`modelled_image`", lambda: supn.modelled_image(prior, x, y, op)
    fitted = supn.fit_posterior(prior, y, op)
    yield "SUPN's `sample`, 32", lambda: fitted.sample(key, 32)
    yield "`variance_map`, 32", lambda: fitted.variance_map(key, 32)
    yield "`covariance_row`", lambda: fitted.covariance_row((16, 16, 0))


def iterate_gaussian_calls(directory: Path, size: str) -> Rows:
    side, key = SCAN_SHAPES[size][-1], jax.random.key(0)
    residuals = jax.random.normal(key, (128, side, side, 2))
    yield "`nearest_factor`, of 128", lambda: supn.nearest_factor(residuals, 2)
    sparse = supn.SparseGaussian(residuals[0], supn.nearest_factor(residuals, 2))
    yield "`log_density`, `entropy`", lambda: (sparse.log_density(sparse.mean), sparse.entropy())
    yield "`SparseGaussian.sample`, 32", lambda: sparse.sample(key, 32)
    yield "`SparseGaussian.covariance_row`", lambda: sparse.covariance_row((16, 16, 0))


def iterate_operator_calls(directory: Path, size: str) -> Rows:
    side = SCAN_SHAPES[size][-1]
    x = jax.random.uniform(jax.random.key(0), (1, side, side, 1))
    for op in (
        physics.Masking(np.asarray(x > 0.5)),
        physics.Downsampling.from_factor(4),
        physics.Blur.from_gaussian(2),
        physics.BlockSensing.gaussian(0.25, 32),
        physics.SingleCoilMRI(masks.make_radial_mask(side, 0.3)),
        physics.Radon.evenly(side, 50),
    ):
        name = f"`{type(op).__name__}`: all four methods"
        yield name, lambda op=op: (y := op.apply(x), op.adjoint(y), op.pseudo_inverse(y), op.project(x, y))


def iterate_metric_calls(directory: Path, size: str) -> Rows:
    side, rng = SCAN_SHAPES[size][-1], np.random.default_rng(0)
    truth, samples = (jax.device_put(rng.random(shape, "f")) for shape in ((1, side, side), (1, 32, side, side)))
    estimate, images = samples[:, 0], np.asarray(samples[0])
    yield "`psnr`, `ssim`", lambda: (metrics.psnr(truth, estimate), metrics.ssim(truth, estimate))
    yield (
        "`gain_db`, `coverage`, `crps`",
        lambda: [score(truth, samples) for score in (metrics.gain_db, metrics.coverage, metrics.crps)],
    )
    yield "`principal_directions`", lambda: posterior.principal_directions(samples)
    summary = posterior.Summary(images[::-1], images, None)
    yield "`calibrate`, `interval`, of 32", lambda: conformal.calibrate(images, summary).interval(summary)
    for name in ("vgg16", "inception_v3"):
        yield f"`load_features`: {name}", lambda name=name: load_features(name)
        yield f"… and its features: {name}", lambda embed=load_features(name): embed(truth)  # noqa: B008
    for name in ("lpips", "dists"):
        yield name.upper(), lambda distance=load_perceptual(name): distance(truth, estimate)  # noqa: B008

    n, d = FEATURES[size]
    x, y, sample_features = (rng.random(shape, "f") for shape in ((n, d), (n, d), (n, 8, d)))

    def stream_statistics() -> object:
        statistics = metrics.FeatureStatistics()
        for part in np.split(np.arange(n), n // 64):
            statistics.update(x[part], y[part], sample_features[part])
        return statistics.summary()

    yield "`cfid`", lambda: metrics.cfid(x, y, sample_features)
    yield "`fid`", lambda: metrics.fid(x, y)
    yield "`FeatureStatistics`", stream_statistics


GROUPS = {
    "mri": iterate_mri_calls,
    "sparse_gaussians": iterate_gaussian_calls,
    "operators": iterate_operator_calls,
    "scores": iterate_metric_calls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="that commands.py has filled")
    parser.add_argument("--only", default="", metavar="PATTERN", help=f"of {', '.join(GROUPS)}")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # these runs are too short to be calibrated
    print("| Seconds | Small: first | later | Large: first | later |\n|---|---|---|---|---|")
    for group in (group for key, group in GROUPS.items() if re.search(args.only, key)):
        for (name, small), (_, large) in zip(*(group(args.directory, size) for size in SCAN_SHAPES), strict=True):
            print(f"| {name} | {format_cold_and_warm(small)} | {format_cold_and_warm(large)} |", flush=True)


if __name__ == "__main__":
    main()
