"""The StableHLO program of an export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rcgan_jax.errors import InputError
from rcgan_jax.physics import MulticoilMRI, Operator
from rcgan_jax.problems import build_problem, get_problem_class
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.sampling.loading import load_with_description
from rcgan_jax.sampling.sampler import Sampler
from rcgan_jax.stablehlo import to_program


def _make_example_inputs(config: ConfigDict, sampler: Sampler, shape: Sequence[int]) -> tuple[Any, Operator | None]:
    if get_problem_class(config).input_type == "scan":
        height, width, coils = shape or (config.data.size, config.data.size, config.data.virtual_coils)
        if min(height, width, coils) < 1:
            raise InputError(f"the shape is {tuple(shape)}; it must be three positive numbers")
        has_2d_mask = config.mask.two_dimensional or (sampler.op and len(np.atleast_2d(vars(sampler.op)["mask"])) > 1)
        mask_rows = height if has_2d_mask else 1
        return np.zeros((1, height, width, coils), np.complex64), MulticoilMRI(np.ones((1, mask_rows, width), bool))
    if shape:
        raise InputError("a shape can be chosen for MRI alone; rcgan_jax.stablehlo.to_program takes any")
    problem = build_problem(config, sampler.op)
    problem.prepare_data()
    batch = problem.get_example_batch()
    return batch.compute_measurement(), None if sampler.op else batch.op


def serialise_program(run: PathLike, num_samples: int, shape: Sequence[int], user_config: ConfigDict | None) -> bytes:
    sampler, description = load_with_description(run, user_config)
    y, op = _make_example_inputs(description.config, sampler, shape)
    return bytes(to_program(sampler, y, op, num_samples).serialize())
