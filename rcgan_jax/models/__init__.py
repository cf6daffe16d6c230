"""Flax Linen networks, and their names in a config."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn

from rcgan_jax.config import resolve_component
from rcgan_jax.errors import InputError
from rcgan_jax.models.generator import Estimator, Generator

# The "module:attribute" of each network's constructor. Only the selected one is imported.
GENERATORS = {
    "soft_sense": "soft_sense:SoftSenseGenerator",
    "multicoil_trunk_head": "multicoil:build_trunk_head",
    "multicoil_unet": "multicoil:build_unet",
    "trunk_head": "trunk_head:TrunkHead",
    "linear": "linear:Linear",
    "comodgan": "comodgan:CoModGAN",
    "official_unet": "official:build_official_unet",
    "supn": "supn:build_supn_generator",
    "unrolled": "unrolled:Unrolled",
    "unrolled_memory": "unrolled:UnrolledMemory",
    "multicoil_trunk": "multicoil:build_trunk",
    "varnet": "varnet:VarNet",
    "score": "score:build_score_generator",
}
CRITICS = {
    "none": "critics:NoCritic",
    "patch": "critics:PatchCritic",
    "paper": "critics:PaperCritic",
    "dense": "critics:DenseCritic",
    "comodgan": "comodgan:CoModGANCritic",
    "comodgan_minibatch": "comodgan:build_minibatch_critic",
}


def build_generator(name: str | type, **sizes: Any) -> Generator | Estimator:
    build = resolve_component("generator.name", name, GENERATORS, __name__, Generator | Estimator)
    try:
        return build(**sizes)
    except TypeError as error:
        raise InputError(f"the keys of config.generator do not match the fields of {name}: {error}") from error


def build_critic(name: str | type, widths: Sequence[int]) -> nn.Module:
    return resolve_component("critic.name", name, CRITICS, __name__, nn.Module)(widths=tuple(widths))
