"""The package's own training step and sampler, set up for timing."""

import argparse
from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict
from timing import measure_best_seconds

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.methods import build_method
from rcgan_jax.ops.spatial import crop_or_pad_fft_centre
from rcgan_jax.physics import MulticoilMRI, masks
from rcgan_jax.physics.simulation import simulate_phantom, simulate_sensitivities
from rcgan_jax.physics.views import View
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.training.loop import TrainingPrograms


def simulate_mri_batch(batch_size: int, size: int, coil_count: int = 8) -> Batch:
    """Phantoms under the paper's fourfold mask."""
    rng = np.random.default_rng(0)
    x = [simulate_phantom(rng, size) * simulate_sensitivities(rng, coil_count, size) for _ in range(batch_size)]
    mask = crop_or_pad_fft_centre(masks.make_column_mask(masks.PAPER_COLUMNS, masks.PAPER_WIDTH), (1, size))
    op = MulticoilMRI(np.stack([mask] * batch_size))
    return Batch(np.moveaxis(x, 1, -1).astype(np.complex64), op, group=np.zeros(batch_size, int))


class JaxTrainer:
    """A fresh state on one device, and the programs that training and sampling run on it."""

    def __init__(self, config: ConfigDict, view: View, batch: Batch, groups: Sequence[str] = ("all",)) -> None:
        mesh = DataParallelMesh.from_devices(jax.devices()[:1])
        self.method = build_method(config, view, groups, None, mesh)
        self.batch = jax.device_put(batch, mesh.batch_sharding)
        self.programs = TrainingPrograms(self.method, config, mesh, self.batch)
        self.carry = jax.block_until_ready(self.programs.init(self.batch))
        first = jax.tree.map(lambda a: a[:1], self.batch)
        self.sample_inputs = jax.random.key(0), first.compute_measurement(), first.op

    def get_sampler(self) -> rcgan_jax.Sampler:
        return self.method.get_sampler(self.carry[0])

    def compile_step(self) -> jax.stages.Compiled:
        return self.programs.step.lower(self.carry, self.batch).compile()

    def run_step(self) -> object:
        self.carry = self.programs.step(self.carry, self.batch)
        return self.carry

    def time_sample(self, samples: int, repeats: int) -> float:
        sampler = self.get_sampler()
        return measure_best_seconds(lambda: sampler.sample(*self.sample_inputs, num_samples=samples), repeats)

    def time_step(self, repeats: int) -> float:
        print(f"The JAX step uses {get_peak_gigabytes(self.compile_step()):.1f} GB.")
        return measure_best_seconds(self.run_step, repeats)

    def time_tasks(self, args: argparse.Namespace) -> dict[str, float]:
        timers = {
            "sample": lambda: self.time_sample(args.samples, args.repeats),
            "step": lambda: self.time_step(args.repeats),
        }
        return {task: timers[task]() for task in args.tasks}


def get_peak_gigabytes(program: jax.stages.Compiled) -> float:
    memory = program.memory_analysis()
    output_bytes = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return (memory.argument_size_in_bytes + memory.temp_size_in_bytes + output_bytes) / 1e9
