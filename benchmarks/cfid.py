"""Time `cfid` beside the float64 pinv-and-SVD formula in PyTorch, on the CPU: python benchmarks/cfid.py"""

import argparse
import os
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

from rcgan_jax.metrics.frechet import cfid

SIZES = [(2_376, 8, 512), (30_000, 1, 2_048)]  # (examples, P, features): the paper's MRI and inpainting test sets


def make_features(n: int, p: int, d: int) -> list[np.ndarray]:
    """Rectified, strongly correlated features with a few dead ones, like a network's last layer."""
    rng = np.random.default_rng(0)

    def sample_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    mixing = sample_normal(d, d) / np.arange(1, d + 1, dtype=np.float32)[:, None]
    bias, is_active, scene = sample_normal(d) + 1, np.arange(d) >= 7, sample_normal(n, d)
    latents = [
        scene + 0.5 * sample_normal(n, d),
        scene + 0.3 * sample_normal(n, d),
        0.97 * scene[:, None] + 0.4 * sample_normal(n, p, d),
    ]
    return [
        np.maximum(latent.reshape(-1, d) @ mixing + bias, 0).reshape(latent.shape) * is_active for latent in latents
    ]


def compute_torch_cfid(x: torch.Tensor, y: torch.Tensor, samples: torch.Tensor) -> float:
    """(F.6) as written, from float64 features with one row per sample."""

    def compute_matrix_root(matrix: torch.Tensor) -> torch.Tensor:
        u, s, vt = torch.linalg.svd(matrix)
        return (u * s.sqrt()) @ vt

    offset = (x.mean(0) - samples.mean(0)).square().sum()
    x, y, samples = (a - a.mean(0) for a in (x, y, samples))
    xx, yy, ss, xy, sy = (a.T @ b / len(x) for a, b in [(x, x), (y, y), (samples, samples), (x, y), (samples, y)])
    inverse = torch.linalg.pinv(yy)
    x_given_y, s_given_y = xx - xy @ inverse @ xy.T, ss - sy @ inverse @ sy.T
    half = compute_matrix_root(x_given_y)
    rest = (xy - sy) @ inverse @ (xy - sy).T + x_given_y + s_given_y - 2 * compute_matrix_root(half @ s_given_y @ half)
    return float(offset + rest.trace())


def time_calls(function: Callable[[], float], repeats: int) -> tuple[float, list[float]]:
    """The function's value, and the seconds that each call took."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = function()
        seconds.append(time.perf_counter() - start)
    return value, seconds


def compare_implementations(n: int, p: int, d: int, repeats: int) -> str:
    """One row of the table. Both sides start with their inputs in place; the best time of each counts."""
    x, y, samples = make_features(n, p, d)
    arrays = jax.block_until_ready(jax.device_put((x, y, samples)))
    actual, jax_seconds = time_calls(lambda: float(cfid(*arrays).total), repeats + 1)
    tensors = [torch.from_numpy(a).double() for a in (x.repeat(p, 0), y.repeat(p, 0), samples.reshape(-1, d))]
    expected, torch_seconds = time_calls(lambda: compute_torch_cfid(*tensors), repeats)
    first, best, baseline = jax_seconds[0], min(jax_seconds[1:]), min(torch_seconds)
    return (
        f"| {n:,} | {p} | {d:,} | {baseline:.2f} s | {best:.2f} s | {baseline / best:.1f}× "
        f"| {first:.2f} s | {abs(actual / expected - 1):.0e} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed calls of each implementation")
    repeats = parser.parse_args().repeats
    jax.config.update("jax_platforms", "cpu")
    print(f"jax {jax.__version__}, torch {torch.__version__}, {os.cpu_count()} CPU cores\n")
    print("| Examples | P | Features | PyTorch, float64 | `cfid` | Speed-up | First call | Relative difference |")
    print("|---" * 8 + "|")
    for size in SIZES:
        print(compare_implementations(*size, repeats), flush=True)


if __name__ == "__main__":
    main()
