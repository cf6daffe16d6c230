"""Loading a sampler from a run or an export."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
from ml_collections import ConfigDict

from rcgan_jax import config as configs
from rcgan_jax.io import runs
from rcgan_jax.runtime.filesystem import PathLike
from rcgan_jax.sampling.sampler import STORED_OPERATORS, Sampler

logger = logging.getLogger(__name__)


def load(
    path: PathLike,
    *,
    config: ConfigDict | None = None,
    adapt_steps: int = 0,
    overrides: Mapping[str, Any] | None = None,
    float32: bool = False,
) -> Sampler:
    """Return the sampler of a run (its best calibrated checkpoint), an export or hf://OWNER/NAME.

    With `adapt_steps`, a dual-domain run adapts to each measurement first. `overrides` changes settings that the
    weights do not depend on. If the operator's are among them, the sampler has no operator of its own.
    `config` supplies the class of a user-defined generator, since a run stores no code.
    With `float32`, an accelerator uses neither bfloat16 nor TF32: it is slower, and its results match a CPU's.
    """
    return load_with_description(runs.find_run(path), config, adapt_steps, overrides, float32)[0]


def load_with_description(
    run: PathLike,
    user_config: ConfigDict | None,
    adapt_steps: int = 0,
    overrides: Mapping[str, Any] | None = None,
    float32: bool = False,
) -> tuple[Sampler, runs.RunDescription]:
    """Return the sampler in the directory `run`, and its description with `overrides` and `user_config` applied."""
    description = runs.read_description(run)
    config = configs.apply_user_classes(configs.make_inference_config(description.config, overrides), user_config)
    arrays, metadata = runs.read_arrays(run), runs.read_checkpoint_metadata(run)
    if metadata["calibrated"] is False:
        gains = (
            f"its validation gain is {metadata['gain_db']:.2f} dB overall, and must be near 2.50 for every mask group"
        )
        logger.warning("%s never became calibrated: %s.", run, gains, extra={"subject": "The run"})
    if "warning" in metadata:
        logger.warning("%s: %s.", run, metadata["warning"], extra={"subject": "The run"})
    stored = {} if configs.has_operator_override(overrides) else arrays.get("operator", {})
    op = next((STORED_OPERATORS[kind].from_arrays(**fields) for kind, fields in stored.items()), None)
    sampler = Sampler.from_config(config, jax.device_put(arrays["params"]), op).replace(float32=float32)
    if adapt_steps:
        from rcgan_jax.sampling.adaptation import make_adaptive_sampler  # Optax is slow to import

        sampler = make_adaptive_sampler(sampler, config, adapt_steps)
    return sampler, replace(description, config=config)
