"""Take the same training steps on one device and on four. Devices are fixed at start-up, so this is its own process."""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import jax
import optax
from helpers import SMALL_MRI, compute_relative_error
from jax.flatten_util import ravel_pytree

import rcgan_jax
from rcgan_jax.data import pipeline
from rcgan_jax.methods.rcgan import RcGAN
from rcgan_jax.problems.mri import MriProblem
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.training.loop import TrainingPrograms

with tempfile.TemporaryDirectory() as cache_directory:
    overrides = {"data.path": sys.argv[1], "data.cache_dir": cache_directory, "generator.name": sys.argv[2]}
    config = rcgan_jax.get_config("mri_tiny", SMALL_MRI | overrides)
    if sys.argv[2] == "multicoil_trunk_head":  # with the loss that it was released with
        config.loss.update(relative=False, image_weight=0.25, edge_weight=0.0, mean_error_weight=0.0)
        config.update_from_flattened_dict({"generator.virtual_coils": 4, "optimizer.clip": 1.0})
    problem = MriProblem(config)
    problem.prepare_data()
    shards, scalars, updates, gradients = [], [], [], []
    for device_count in (1, 4):
        config.train.rematerialise = device_count > 1
        mesh = DataParallelMesh.from_devices(jax.devices()[:device_count])
        method = RcGAN(config, problem.view, problem.groups, problem.operator, mesh)
        batches = list(pipeline.make_training_batches(problem, 0, 4, range(2), mesh.batch_sharding))
        programs = TrainingPrograms(method, config, mesh, batches[0])
        carry = programs.init(batches[0])
        initial_params = ravel_pytree(jax.device_get(carry[0].params["generator"]))[0]
        step = programs.step.lower(carry, batches[0]).compile()
        carry = step(carry, batches[0])
        # After one step, Adam's first moment is proportional to the gradient.
        moments = optax.tree.get(carry[0].optimizer_state.inner_states["generator"], "mu")
        gradients.append(ravel_pytree(jax.device_get(moments))[0])
        carry = step(carry, batches[1])
        shards.append(len(batches[0].x.addressable_shards))
        scalars.append({name: float(average.compute()) for name, average in carry[1].items()})
        updates.append(ravel_pytree(jax.device_get(carry[0].params["generator"]))[0] - initial_params)

scaling = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/scaling.py"))
result = {"shards": shards, "scalars": scalars, "relative_difference_of_updates": compute_relative_error(*updates)}
result |= {
    "relative_difference_of_gradients": compute_relative_error(*gradients),
    "exchanged": scaling["count_collective_bytes"](step.as_text()),
    "weights": scaling["count_tree_bytes"](carry[0].params),
}
print(json.dumps(result))
