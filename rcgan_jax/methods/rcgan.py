"""rcGAN training: its state, its step, and the tuning of its SD weight."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from rcgan_jax.batch import Batch
from rcgan_jax.errors import InputError
from rcgan_jax.methods.base import AdversarialMethod, TrainingState, is_calibrated
from rcgan_jax.methods.rcgan_objective import RcGANObjective
from rcgan_jax.metrics import compute_ideal_gain_db

# Past c = √(P + 1) the reward outgrows L₁ and the loss has no minimum.
STABLE_FRACTION = 0.9
# An untrained network has a large gain error for any c; clipping the error prevents integral windup.
MAX_GAIN_ERROR_DB = 0.5
# A few examples dominate a group's gain, so each update moves its c this fraction towards the mean of all groups.
SD_WEIGHT_SHRINKAGE = 0.15


class RcGANState(TrainingState):
    sd_weights: Array  # c, for each group


class RcGAN(AdversarialMethod):
    scalar_names = ("distance", "reward", "critic_gap", "penalty", "gradient_norm")
    draws_samples = True

    def __init__(self, config: ConfigDict, *arguments: Any) -> None:
        super().__init__(config, *arguments)
        self.objective = RcGANObjective(config, self.critic, self.view)
        self.max_sd_weight = STABLE_FRACTION * math.sqrt(config.loss.samples + 1)
        if not 0 <= (weight := config.validation.initial_sd_weight) <= self.max_sd_weight:
            raise InputError(f"validation.initial_sd_weight must be in the stable range [0, {self.max_sd_weight:.2f}]")
        self.initial_sd_weights = np.full(len(self.groups), weight, np.float32)

    def make_critic_input(self, batch: Batch) -> Array:
        return self.objective.make_critic_input(batch)

    def init_state(self, key: Array, batch: Batch) -> RcGANState:
        return RcGANState(**vars(super().init_state(key, batch)), sd_weights=jnp.asarray(self.initial_sd_weights))

    def derive_step_key(self, key: Array, step: Array) -> Array:
        return jax.random.split(super().derive_step_key(key, step))[1]  # stored runs resume on this stream

    def compute_objective(self, params: Any, state: Any, keys: Array, batch: Batch) -> tuple[Array, dict[str, Array]]:
        sampler = self.make_training_sampler(params["generator"])
        return self.objective(sampler, params["critic"], state.sd_weights, state.step, keys, batch)

    def update_calibration(self, state: RcGANState, summary: dict[str, Any]) -> tuple[RcGANState, dict[str, Any]]:
        """Raise a group's c where averaging gains less than it would for a true sampler, and lower it where more."""
        settings = self.config.validation
        gain = "gain_average_first_db" if settings.average_first else "gain_db"
        ideal_db, scored = compute_ideal_gain_db(), summary["groups"]
        errors_db = np.array([ideal_db - scored[name][gain] if name in scored else 0 for name in self.groups])
        weights = np.asarray(state.sd_weights)
        weights = weights + SD_WEIGHT_SHRINKAGE * (weights.mean() - weights)
        weights = weights + settings.tuning_rate * errors_db.clip(-MAX_GAIN_ERROR_DB, MAX_GAIN_ERROR_DB)
        weights = weights.clip(0, self.max_sd_weight)
        state = state.replace(sd_weights=jax.device_put(weights.astype(np.float32), state.sd_weights.sharding))
        logged_weights = {f"sd_weight/{name}": float(c) for name, c in zip(self.groups, weights, strict=True)}
        return state, {"calibrated": is_calibrated(summary, settings, gain), **logged_weights}

    def export_arrays(self, state: RcGANState) -> dict[str, Any]:
        return super().export_arrays(state) | {"sd_weights": state.sd_weights}

    def warm_start(self, state: RcGANState, exported: dict[str, Any]) -> RcGANState:
        stored = exported.get("sd_weights", self.initial_sd_weights)  # other methods store none
        weights = stored if len(stored) == len(self.groups) else np.full(len(self.groups), stored.mean())
        return super().warm_start(state, exported).replace(sd_weights=weights.clip(0, self.max_sd_weight))
