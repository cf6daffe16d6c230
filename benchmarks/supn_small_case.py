"""SUPN's default fit beside the paper's whole schedule, on slices shrunk until that schedule takes minutes.

It trains a small prior first. As in the paper, the measurement is the centre of one coil's k-space.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from rcgan_jax.configs import base
from rcgan_jax.configs.supn_tiny import use_supn
from timing import run_timed

import rcgan_jax
from rcgan_jax import metrics, supn
from rcgan_jax.batch import Batch
from rcgan_jax.data.problem import Problem
from rcgan_jax.io.scans import find_scans, read_scan
from rcgan_jax.ops.spatial import get_centre_slices
from rcgan_jax.physics import MulticoilMRI, Operator, masks

SIDE, MEASURED_SIDE, NOISE = 12, 7, 0.01


class LowPass(Operator):
    def apply(self, x):
        return MulticoilMRI(masks.make_central_block((SIDE, SIDE), MEASURED_SIDE)).apply(x + 0j).real

    apply_normal = apply


def load_small_images(directory):
    """Magnitude images (scans, slices, SIDE, SIDE, 1)."""

    def resize_slices(scan):
        magnitudes = np.linalg.norm(scan.compute_ground_truth(scan.row_count)[0], axis=-1)
        centres = magnitudes[:, *get_centre_slices(magnitudes.shape[1:], scan.target_size)]
        return [np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BOX)) for image in centres]

    return np.array([resize_slices(read_scan(path)) for path in find_scans(directory)])[..., None]


def simulate_measurement(x):
    return np.asarray(LowPass().apply(x + NOISE * np.random.default_rng(0).standard_normal(x.shape, np.float32)))


class SmallImageProblem(Problem):
    def prepare_data(self):
        self.train, self.validation = (
            np.concatenate(load_small_images(Path(self.config.data.path, f"multicoil_{split}")))
            for split in ("train", "val")
        )
        return {}

    def training_size(self):
        return len(self.train)

    def training_example(self, index, rng):
        return Batch(self.train[index][:, :: rng.choice([1, -1])], LowPass())

    def validation_set(self):
        return [
            Batch(x, LowPass(), y) for x, y in zip(self.validation, simulate_measurement(self.validation), strict=True)
        ]


def train_small_prior(data):
    config = base.get_config()
    config.problem, config.data.path, config.data_consistency = SmallImageProblem, str(data), False
    config = use_supn(config)
    config.generator.noise = NOISE
    config.generator.vae.update(widths=(8, 8), latents=2)
    config.optimizer.name = "adam"
    config.train.update(steps=2000, batch_size=8, checkpoint_every=2000)
    config.validation.every = 950
    with tempfile.TemporaryDirectory() as directory:
        return rcgan_jax.train(config, Path(directory, "run"), report=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds multicoil_train, multicoil_val and multicoil_holdout")
    parser.add_argument("--slices", type=int, default=2, help="the middle one of this many held-out scans")
    args = parser.parse_args()
    tuned, scans = train_small_prior(args.data), load_small_images(args.data / "multicoil_holdout")
    x = scans[: args.slices, scans.shape[1] // 2]
    y, head_mask = simulate_measurement(x), x > 0.1
    print(f"Zero filling: {metrics.psnr(x, y).mean():.2f} dB. Tuned spread: {tuned.params['spread']:.2f}.")
    fits = {
        "Default": (tuned, None),
        "Default, untuned": (tuned.replace(params=tuned.params | {"spread": np.float32(1)}), None),
        "The paper's schedule": (tuned, supn.Variational()),
    }
    for name, (sampler, fit) in fits.items():
        posterior, seconds = run_timed(
            lambda sampler, fit=fit: supn.fit_posterior(sampler, y, LowPass(), fit=fit), sampler
        )
        covered = metrics.coverage(x, posterior.sample(jax.random.key(0), 399).swapaxes(0, 1), 0.95)
        psnr = np.asarray(metrics.psnr(x, posterior.mean))
        print(
            f"{name}: {seconds:.3f} s, {psnr.mean():.2f} dB {psnr.round(2)}, "
            f"95% coverage {covered.mean():.1%}, in the head {covered[head_mask].mean():.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
