"""Compile sampling and the training step for an H100 without a GPU, and count their kernels and memory traffic.

It needs JAX's CUDA plugin (the `cuda13` extra), but no driver. Loop bodies count once per iteration.
"""

import argparse
import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.methods import build_method
from rcgan_jax.ops import backend
from rcgan_jax.physics import MulticoilMRI, views
from rcgan_jax.runtime.mesh import DataParallelMesh

H100 = """platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } gpu_device_info {
cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32
threads_per_block_limit: 1024 threads_per_core_limit: 2048 registers_per_core_limit: 65536
registers_per_block_limit: 65536 shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
shared_memory_per_core: 233472 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048 }"""
CALLEE_PATTERN = r"(?:body=|calls=|to_apply=|true_computation=|branch_computations=\{[^}]*)%([\w.-]+)"
KERNEL_OPCODES = {"fusion", "custom-call", "fft", "copy", "sort", "convolution", "dot"}


class Instruction(NamedTuple):
    opcode: str
    byte_count: int
    operands: list[str]
    text: str


Computations = dict[str, dict[str, Instruction]]


def count_bytes(shapes: str) -> int:
    arrays = re.findall(r"(pred|[a-z]+(\d+))\[([\d,]*)\]", re.sub(r"[su]8\[\d+\]", "", shapes))  # not the workspaces
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes))) for _, bits, sizes in arrays)


def parse_hlo(text: str) -> Computations:
    computations: Computations = {}
    for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        rows = re.findall(r"%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", body)
        computations["entry" if entry else name] = {
            result: Instruction(opcode, count_bytes(shapes), re.findall(r"%([\w.-]+)", operands), shapes + rest)
            for result, shapes, opcode, operands, rest in rows
        }
    return computations


def count_fusion_bytes(fusion: dict[str, Instruction], output_bytes: int) -> int:
    """A parameter that is only sliced is read in part, and one that is updated in place is not read."""
    total = output_bytes
    for name, parameter in fusion.items():
        users = [user for user in fusion.values() if name in user.operands]
        if parameter.opcode == "dynamic-update-slice":
            total += fusion[parameter.operands[1]].byte_count - 2 * parameter.byte_count
        elif parameter.opcode == "parameter":
            is_sliced = all(user.opcode in ("slice", "dynamic-slice") for user in users)
            total += min(parameter.byte_count, sum(user.byte_count for user in users) if is_sliced else math.inf)
    return max(total, 0)


def iterate_kernels(computations: Computations, name: str, repeats: int = 1) -> Iterator[tuple[Instruction, int, int]]:
    """Yield each kernel, its launch count and the bytes of one launch. A conditional counts its last branch."""
    for instruction in computations[name].values():
        callees = re.findall(CALLEE_PATTERN, instruction.text)
        if instruction.opcode in ("while", "call", "conditional"):
            trip_count = re.search(r'known_trip_count":\{"n":"(\d+)', instruction.text)
            yield from iterate_kernels(computations, callees[0], repeats * int(trip_count[1] if trip_count else 1))
        elif instruction.opcode == "fusion":
            yield instruction, repeats, count_fusion_bytes(computations[callees[0]], instruction.byte_count)
        elif instruction.opcode in KERNEL_OPCODES:
            operand_bytes = sum(computations[name][operand].byte_count for operand in instruction.operands)
            yield instruction, repeats, instruction.byte_count + operand_bytes


def report_costs(label: str, traced: jax.stages.Traced, top_count: int) -> None:
    start = time.process_time()
    compiled = traced.lower().compile()
    seconds, launches, traffic = time.process_time() - start, Counter(), Counter()
    for kernel, repeats, byte_count in iterate_kernels(parse_hlo(compiled.as_text()), "entry"):
        source = re.search(r'op_name="([^"]*)"|$', kernel.text)[1] or ""
        key = f"{kernel.opcode} {re.sub(r'{.*?}', '', kernel.text.partition(', metadata')[0])[:50]} {source[-70:]}"
        launches[key] += repeats
        traffic[key] += repeats * byte_count
    print(f"| {label} | {launches.total():,} | {traffic.total() / 1e9:.1f} GB | {seconds:.0f} s |", flush=True)
    for key, byte_count in traffic.most_common(top_count):
        print(f"    {byte_count / 1e9:6.2f} GB in {launches[key]:4} launches: {key}")


def trace_tasks(name: str, size: int, batch_size: int, tasks: list[str]) -> Iterator[tuple[str, jax.stages.Traced]]:
    devices = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices
    mesh, config = DataParallelMesh.from_devices(devices), rcgan_jax.get_config(name, {"data.size": size})
    view = views.COIL_COMBINATIONS[config.data.combine]
    method = build_method(config, view, ["all"], None, mesh)

    def make_batch(count: int) -> Batch:
        shapes = ((count, size, size, 8), np.complex64), ((count, 1, size), np.float32), ((count,), np.int32)
        x, mask, group = (jax.ShapeDtypeStruct(*shape, sharding=mesh.batch_sharding) for shape in shapes)
        return Batch(x, MulticoilMRI(mask), group=group)

    key, one = jax.eval_shape(jax.random.key, 0), make_batch(1)
    state = jax.tree.map(
        lambda leaf: leaf.update(sharding=mesh.replicated_sharding), jax.eval_shape(method.init_state, key, one)
    )
    if "sample" in tasks:
        sample = jax.jit(lambda sampler, key, batch: sampler.sample(key, batch.x, batch.op))
        yield "32 samples", sample.trace(method.get_sampler(state), key, one)
    if "step" in tasks:
        yield "step", jax.jit(method.train_step).trace(state, key, make_batch(batch_size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--configs", nargs="+", default=["mri", "mri_paper"], help="which to compile")
    parser.add_argument("--tasks", nargs="+", choices=("sample", "step"), default=["sample", "step"], help="of each")
    parser.add_argument("--size", type=int, default=384, help="image side")
    parser.add_argument("--batch", type=int, default=9, help="of the training step")
    parser.add_argument("--top", type=int, default=0, help="how many of the kernels with the most traffic to list")
    args = parser.parse_args()
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"  # both need a device
    jax.config.update("jax_platforms", "cpu")
    print("| Program | Kernel launches | Bytes accessed | Processor time to compile |\n|---|---|---|---|")
    with mock.patch.object(backend, "CPU_SETTINGS", backend.ACCELERATOR_SETTINGS):
        for name in args.configs:
            for task, traced in trace_tasks(name, args.size, args.batch, args.tasks):
                report_costs(f"`{name}`, {task}", traced, args.top)


if __name__ == "__main__":
    main()
