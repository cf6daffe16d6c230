"""Time sampling, training and preparation on one accelerator, from generated data and with no network access."""

import argparse
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from input_pipeline import write_scans
from jax_trainer import JaxTrainer, get_peak_gigabytes, simulate_mri_batch
from normal_kernels import KERNELS
from timing import measure_best_seconds, measure_seconds

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.data.cache_directory import get_worker_count
from rcgan_jax.io import runs
from rcgan_jax.models.soft_sense_inputs import prepare_inputs
from rcgan_jax.ops import convolution
from rcgan_jax.ops.backend import get_network_dtype
from rcgan_jax.physics import views
from rcgan_jax.problems import build_problem

WORKLOAD = {"size": 384, "batch": 9, "samples": 32, "repeats": 5, "steps": 100, "scans": 16, "slices": 16}
SMALL_WORKLOAD = {"size": 32, "batch": 1, "samples": 2, "repeats": 1, "steps": 8, "scans": 2, "slices": 1}
SMALL_NETWORKS = {
    "mri": {"generator.widths": (8,), "generator.head_widths": (8,), "generator.stages": 1, "critic.widths": (4,)},
    "mri_paper": {"generator.width": 4, "critic.widths": (4, 4)},
}
# In milliseconds on an H100: at commit 692e302, and the target.
REFERENCES = {
    ("mri", "sample"): (19.9, 5),
    ("mri", "step"): (85.9, 40),
    ("mri_paper", "sample"): (73.7, 50),
    ("mri_paper", "step"): (136.8, 110),
}
PEERS = ("shipped", "tuned")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def make_config(name: str, args: argparse.Namespace, settings: dict[str, Any]) -> Any:
    sizes = {"data.size": args.size, "train.batch_size": args.batch} | (SMALL_NETWORKS[name] if args.small else {})
    return rcgan_jax.get_config(name, sizes | settings)


def report_top_kernels(label: str, call: Callable[[], object]) -> None:
    """From a profile of one call, with the kernels grouped by their name without its numbers."""
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            jax.block_until_ready(call())
        profile = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    milliseconds, launch_count = Counter(), 0
    device_planes = [plane for plane in profile.planes if plane.name.startswith("/device:")]
    for event in (event for plane in device_planes or profile.planes for line in plane.lines for event in line.events):
        if (device_planes or "hlo_op" in dict(event.stats)) and not event.name.startswith(("while", "cond", "call")):
            milliseconds[re.sub(r"[._]*\d+$|[<(].*", "", event.name)[:48]] += event.duration_ns / 1e6
            launch_count += 1
    print_row(label, launch_count, ", ".join(f"{name} {value:.1f}" for name, value in milliseconds.most_common(10)))


def report_training_from_files(args: argparse.Namespace) -> None:
    """Prepare scans, and then `train --config mri` on them. It must run first, since it times cold compilation."""
    with tempfile.TemporaryDirectory() as directory:
        root, seconds = Path(directory), {}
        write_scans(root, args.scans, args.slices, args.size)
        settings = {"data.path": directory, "data.simulated_fraction": 0.0, "validation.examples": 3}
        settings["data.compact_cache"] = True  # as `train` sets it
        for index, worker_count in enumerate((get_worker_count(), 1, get_worker_count())):  # the first pass compiles
            settings |= {"data.cache_dir": str(root / f"cache_{index}"), "data.cache_workers": worker_count}
            seconds[worker_count] = measure_seconds(build_problem(make_config("mri", args, settings)).prepare_data)
        config = make_config("mri", args, settings | {"train.steps": args.steps, "train.log_every": args.steps // 2})
        durations: list[float] = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, duration, **_: durations.append(duration) if event.endswith("compile_duration") else None
        )
        rcgan_jax.train(config, root / "run")
        compile_seconds = sum(durations)
        middle, end = (row["seconds"] for row in runs.read_history(root / "run") if "train/distance" in row)
        problem = build_problem(config := runs.read_description(root / "run").config)
        problem.prepare_data()
        examples = [problem.training_example(0, np.random.default_rng(0))] * args.batch
    # The same program on one batch that stays on the device, averaged over as many steps.
    batch, step_count = jax.tree.map(lambda *leaves: np.stack(leaves), *examples), args.steps // 2
    trainer = JaxTrainer(config, problem.view, batch, problem.groups)
    bare_seconds = measure_best_seconds(lambda: [trainer.run_step() for _ in range(step_count)][-1], 1)
    print_header("`train --config mri`", "Measured", "Target")
    print_row("Cold compilation", f"{compile_seconds:.0f} s", "45 s")
    step_cell = f"{(end - middle) / step_count * 1e3:.1f} ms, {(end - middle) / bare_seconds:.2f}× the bare step"
    print_row("Step from files", step_cell, "1.10×")
    for worker_count, total in sorted(seconds.items()):
        cell = f"{total / (args.scans + 1):.2f} s a scan, {seconds[1] / total:.1f}×"
        print_row(f"Preparing, {worker_count} thread(s)", cell, "8× on 16 cores" * (worker_count > 1))


def report_alternative_kernels(batch: Batch, args: argparse.Namespace) -> None:
    first = jax.tree.map(lambda a: a[:1], batch)
    op = jax.jit(lambda example: prepare_inputs(example.compute_measurement(), example.op, 8).op)(first)
    x = jax.random.normal(jax.random.key(0), (args.samples, 2, args.size, args.size), jnp.complex64)
    apply_kernel = jax.jit(lambda kernel, x: kernel(x))
    shapes = (args.samples, args.size // 2, args.size // 2, 128), (3, 3, 128, 128)
    inputs = [jax.random.normal(jax.random.key(0), shape, get_network_dtype()) for shape in shapes]
    groups = {
        "AᴴA": {name: partial(apply_kernel, make_kernel(op), x) for name, make_kernel in KERNELS.items()},
        "Upsampling": {
            "native (used on accelerators)": partial(jax.jit(convolution.convolve_transposed_natively), *inputs),
            "by phases": partial(jax.jit(convolution.convolve_transposed_by_phases), *inputs),
        },
    }
    print_header(f"Kernel, on {args.samples} samples", "Time", "Relative difference from the first")
    for group, calls in groups.items():
        expected = next(iter(calls.values()))()
        for name, call in calls.items():
            error = float(jnp.linalg.norm(call() - expected) / jnp.linalg.norm(expected))
            print_row(f"{group}: {name}", f"{measure_best_seconds(call, args.repeats) * 1e3:.2f} ms", f"{error:.1e}")


def build_calls(name: str, batch: Batch, args: argparse.Namespace) -> dict[str, tuple[Callable[[], object], float]]:
    """Each task's compiled call, and its peak memory in GB. A lazy penalty is timed on the step that has it."""
    config = make_config(name, args, {"loss.penalty_every": 1})
    trainer = JaxTrainer(config, views.COIL_COMBINATIONS[config.data.combine], batch)
    sampler = jax.tree.map(jnp.copy, trainer.get_sampler())  # the step donates its state
    if name == "mri" and not args.small:
        sampler = rcgan_jax.load("pretrained:mri")  # the same network
    inputs = sampler, *trainer.sample_inputs
    sample = jax.jit(partial(rcgan_jax.Sampler.sample, num_samples=args.samples)).lower(*inputs).compile()
    return {
        "sample": (partial(sample, *inputs), get_peak_gigabytes(sample)),
        "step": (trainer.run_step, get_peak_gigabytes(trainer.compile_step())),
    }


def time_peers(batch: Batch, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    import peer  # only these need PyTorch
    from speed import time_torch

    seconds = {}
    for name in PEERS:
        seconds[name] = time_torch(name, batch, argparse.Namespace(**vars(args), tasks=peer.TASKS))
        peer.free_memory()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny networks at 32×32, to check the script on a CPU")
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch, which the `benchmark` extra has")
    args, start = parser.parse_args(), time.perf_counter()
    vars(args).update(SMALL_WORKLOAD if args.small else WORKLOAD)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the GPU
    jax.config.update("jax_enable_compilation_cache", args.small)
    batch = simulate_mri_batch(args.batch, args.size)
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}; {args.size}×{args.size}, batch {args.batch}")
    # The shipped code needs nearly all of an H100's memory, so it runs before JAX allocates any.
    peer_seconds = {} if args.no_peers else time_peers(batch, args)
    report_training_from_files(args)
    report_alternative_kernels(batch, args)
    with ThreadPoolExecutor(1 if jax.default_backend() == "cpu" else 2) as pool:  # compiling is most of the time
        calls = dict(pool.map(lambda name: (name, build_calls(name, batch, args)), SMALL_NETWORKS))
    print_header("Task", "Time", "Peak memory", "692e302 on an H100", "Target", *(f"{n} PyTorch" for n in peer_seconds))
    for (name, task), references in REFERENCES.items():
        call, gigabytes = calls[name][task]
        seconds = measure_best_seconds(call, args.repeats)
        peers = [f"{times[task] * 1e3:.1f} ms, {times[task] / seconds:.1f}×" for times in peer_seconds.values()]
        cells = f"{seconds * 1e3:.1f} ms", f"{gigabytes:.1f} GB", *(f"{value} ms" for value in references)
        print_row(f"`{name}`, {task}", *cells, *peers)
    print_header("Task", "Kernel launches", "Largest groups, in ms")
    for name, task in REFERENCES:
        report_top_kernels(f"`{name}`, {task}", calls[name][task][0])
    print(f"\nFinished in {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
