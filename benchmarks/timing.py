"""Timing helpers for the benchmarks."""

import time
from collections.abc import Callable
from typing import Any

import jax


def read_clock() -> float:
    """On a CPU it is processor time, so pin a benchmark that uses it to one core with `taskset -c 0`."""
    return time.process_time() if jax.default_backend() == "cpu" else time.perf_counter()


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def measure_best_seconds(call: Callable[[], object], repeats: int) -> float:
    measure_seconds(call)  # the first call also compiles or first touches its memory
    return min(measure_seconds(call) for _ in range(repeats))


def format_cold_and_warm(call: Callable[[], object]) -> str:
    """Two cells of a table. The first call compiles, and a quick warm one is the better of two."""
    cold, warm = measure_seconds(call), measure_seconds(call)
    return f"{cold:.3g} | {min(warm, measure_seconds(call)) if warm < 8 else warm:.3g}"


def run_timed(function: Callable[..., Any], *inputs: Any) -> tuple[Any, float]:
    """The result, and the seconds that it took after compiling."""
    compiled = jax.jit(function).lower(*inputs).compile()
    start = read_clock()
    return jax.block_until_ready(compiled(*inputs)), read_clock() - start
