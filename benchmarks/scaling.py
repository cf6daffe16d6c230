"""What the compiled step exchanges and holds on each device, and from that an estimate of scaling to 64 chips.

python benchmarks/scaling.py mri [--devices 8] [--per-device 1] [--set train.shard_state=true ...]

The step is compiled for simulated CPU devices and never run.
"""

import argparse
import math
import re
from collections import Counter
from typing import Any

import jax
import numpy as np

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.methods import build_method
from rcgan_jax.ops import convolution
from rcgan_jax.physics import MulticoilMRI, views
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.training.loop import TrainingPrograms

COLLECTIVE = re.compile(r"= (.*?) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(")
CHIPS = 64


def count_collective_bytes(hlo: str) -> dict[str, int]:
    """The size of the results of each kind of collective."""
    totals: Counter[str] = Counter()
    for results, kind in COLLECTIVE.findall(hlo):
        for bits, shape in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", results):
            totals[kind] += int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(","))))
    return dict(totals)


def count_tree_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", help="of MRI")
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--per-device", type=int, default=1, help="examples")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--tflops", type=float, default=400, help="that a chip sustains, in the estimate")
    parser.add_argument("--bandwidths", type=float, nargs="+", default=[50, 300], help="of the ring, in GB/s")
    parser.add_argument("--hop-microseconds", type=float, default=5)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", args.devices)
    convolution.convolve_by_taps = convolution._convolve_native  # plain convolutions, as on an accelerator

    config = rcgan_jax.get_config(args.config, dict(setting.split("=") for setting in args.set))
    if config.problem != "mri":
        parser.error(f"{args.config} is not a config of MRI")
    mesh, size, batch_size = DataParallelMesh.from_devices(), config.data.size, args.devices * args.per_device
    method = build_method(config, views.COIL_COMBINATIONS[config.data.combine], ["all"], None, mesh)
    x = jax.ShapeDtypeStruct((batch_size, size, size, config.data.virtual_coils), np.complex64)
    batch = Batch(x, MulticoilMRI(np.ones((batch_size, 1, size), bool)), group=np.zeros(batch_size, np.int32))
    programs = TrainingPrograms(method, config, mesh, batch)
    step = programs.step.lower(programs.shapes, batch).compile(
        {"xla_cpu_enable_concurrency_optimized_scheduler": False}
    )

    exchanged, memory = count_collective_bytes(step.as_text()), step.memory_analysis()
    flops = step.cost_analysis()["flops"]  # a loop's body counts once, so this is a lower bound
    print(f"Both networks' weights: {count_tree_bytes(programs.shapes[0].params):,} bytes. Exchanged: {exchanged}")
    print(
        f"On each device: {memory.argument_size_in_bytes / 1e9:.2f} GB of state and batch, "
        f"{memory.temp_size_in_bytes / 1e9:.2f} GB of working memory, {flops / 1e12:.2f} TFLOP"
    )
    compute_seconds = flops / (args.tflops * 1e12)
    for bandwidth in args.bandwidths:
        # A ring passes an all-reduce round twice and the others once. Nothing is assumed to overlap with computing.
        passes = {kind: (CHIPS - 1) * (2 if kind == "all-reduce" else 1) for kind in exchanged}
        exchange_seconds = sum(
            hops * (exchanged[kind] / CHIPS / (bandwidth * 1e9) + args.hop_microseconds * 1e-6)
            for kind, hops in passes.items()
        )
        print(
            f"ESTIMATE for {CHIPS} chips at {bandwidth:g} GB/s: {1e3 * compute_seconds:.1f} ms computing, "
            f"{1e3 * exchange_seconds:.1f} ms exchanging, "
            f"efficiency {compute_seconds / (compute_seconds + exchange_seconds):.0%}"
        )


if __name__ == "__main__":
    main()
