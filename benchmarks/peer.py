"""Helpers for the benchmarks that compare with PyTorch."""

import argparse
import gc
import os
from collections.abc import Callable

import jax
import torch
from timing import measure_best_seconds

TASKS = ("step", "sample")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def parse_arguments(parser: argparse.ArgumentParser, repeats: int = 5) -> argparse.Namespace:
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    parser.add_argument("--repeats", type=int, default=repeats, help="timed calls, of which the fastest counts")
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the GPU
    if (jax.default_backend() == "gpu") != torch.cuda.is_available():
        parser.error("only one of JAX and PyTorch sees a GPU")
    cores = len(os.sched_getaffinity(0))
    print(f"{jax.devices()[0].device_kind}, {cores} core(s), jax {jax.__version__}, torch {torch.__version__}")
    return args


def time_torch(call: Callable[[], object], repeats: int) -> float:
    def call_and_synchronise() -> None:
        call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return measure_best_seconds(call_and_synchronise, repeats)


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
