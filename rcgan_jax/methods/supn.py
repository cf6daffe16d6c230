"""SUPN training: the VAE's two stages, and the tuning of the posterior's standard deviation."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rcgan_jax.batch import Batch
from rcgan_jax.errors import InputError
from rcgan_jax.methods.base import Method, TrainingState, check_param_shapes, is_calibrated, make_example_keys
from rcgan_jax.metrics.calibration import GAIN_SAMPLE_COUNT
from rcgan_jax.sampling.sampler import Sampler

# Outside this range the prior is at fault, and a wider or narrower posterior would only hide that.
STD_SCALE_RANGE = (0.5, 2.0)


class SupnState(TrainingState):
    """`params` are the VAE's, and are not averaged."""

    std_scale: Array


def compute_std_correction(gain_db: float) -> float:
    """The factor on the samples' standard deviation that brings their gain to the ideal.

    With b the squared error of the mean and v the variance, the gain is (b + v) / (b + v/P). Ideally v = b.
    """
    gain = 10 ** (gain_db / 10)
    return math.sqrt(max(1 - gain / GAIN_SAMPLE_COUNT, 0) / max(gain - 1, 1e-9))


class Supn(Method):
    scalar_names = ("reconstruction", "latent_kl", "gradient_norm")

    def build_optimizer(self, step_count: int) -> optax.GradientTransformation:
        config, settings = self.config, self.config.optimizer
        if not self.generator.has_explicit_posterior:
            raise InputError(f"method supn needs generator.name supn, not {config.generator.name}; see supn_tiny")
        if not 0 <= settings.first_stage < 1 or not settings.second_rate > 0:
            raise InputError("optimizer.first_stage must be in [0, 1), and optimizer.second_rate must be positive")
        # The first stage would undo a trained covariance, so fine-tuning starts at the second.
        self.first_stage_steps = 0 if config.train.init_from else int(settings.first_stage * step_count)
        return super().build_optimizer(step_count - self.first_stage_steps)

    def init_state(self, key: Array, batch: Batch) -> SupnState:
        inputs = (batch.x, batch.compute_measurement(), batch.op, make_example_keys(key, batch), True)
        params = self.generator.init(key, *inputs, method="compute_losses")["params"]
        vae = params["vae"]
        return SupnState(jnp.zeros((), jnp.int32), vae, self.optimizer.init(vae), None, params["spread"])

    def compute_updates(self, gradients: Any, state: SupnState) -> tuple[Any, Any]:
        # The second stage has a reinitialised optimiser and a scaled learning rate.
        is_stage_start = state.step == self.first_stage_steps
        moments = optax.tree.where(is_stage_start, self.optimizer.init(state.params), state.optimizer_state)
        updates, moments = self.optimizer.update(gradients, moments, state.params)
        rate_factor = jnp.where(state.step < self.first_stage_steps, 1.0, self.config.optimizer.second_rate)
        return optax.tree.scale(rate_factor, updates), moments

    def compute_objective(self, params: Any, state: Any, keys: Array, batch: Batch) -> tuple[Array, dict[str, Array]]:
        variables = {"params": self.get_sampler(state.replace(params=params)).params}
        inputs = (batch.x, batch.compute_measurement(), batch.op, keys, state.step >= self.first_stage_steps)
        terms = self.generator.apply(variables, *inputs, method="compute_losses")
        return terms["reconstruction"] + terms["latent_kl"], terms

    def get_sampler(self, state: SupnState) -> Sampler:
        return self.untrained_sampler.replace(params={"vae": state.params, "spread": state.std_scale})

    def update_calibration(self, state: SupnState, summary: dict[str, Any]) -> tuple[SupnState, dict[str, Any]]:
        """One factor serves all masks, since the posterior follows the mask by itself."""
        settings, std_scale = self.config.validation, float(state.std_scale)
        if self.config.generator.fit == "alternating" and int(state.step) > self.first_stage_steps:
            std_scale = float(np.clip(std_scale * compute_std_correction(summary["gain_db"]), *STD_SCALE_RANGE))
        state = state.replace(std_scale=jax.device_put(np.float32(std_scale), state.std_scale.sharding))
        return state, {"calibrated": is_calibrated(summary, settings), "spread": std_scale}

    def warm_start(self, state: SupnState, exported: dict[str, Any]) -> SupnState:
        check_param_shapes(exported["params"], self.get_sampler(state).params)
        return state.replace(params=exported["params"]["vae"], std_scale=exported["params"]["spread"])
