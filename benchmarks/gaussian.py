"""W2 to the exact posterior of the Gaussian problem, over three seeds, each with its own prior and data."""

import argparse
import tempfile

import numpy as np

import rcgan_jax
from rcgan_jax.problems.gaussian import GaussianProblem


def compute_w2(name: str, dimensions: int, seed: int) -> dict[str, float]:
    config = rcgan_jax.get_config(name, {"data.dimensions": dimensions, "seed": seed})
    with tempfile.TemporaryDirectory() as run:
        return GaussianProblem(config).compute_exact_metrics(rcgan_jax.train(config, run, report=False).params)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["gaussian", "gaussian+plain"])
    for name in parser.parse_args().configs:
        for dimensions in (10, 100):
            seeds = [compute_w2(name, dimensions, seed) for seed in range(3)]
            for part in ("w2_cov", "w2_mean"):
                values = [scores[part] for scores in seeds]
                print(
                    f"{name}, d = {dimensions}, {part}: {np.mean(values):.3g} (seeds:",
                    *(f"{v:.3g}" for v in values),
                    ")",
                    flush=True,
                )
