"""Training methods. The training loop uses them only through `Method`."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from rcgan_jax.config import resolve_component
from rcgan_jax.methods.base import AdversarialMethod, Method
from rcgan_jax.physics import Operator
from rcgan_jax.physics.views import View
from rcgan_jax.runtime.mesh import DataParallelMesh

__all__ = ["AdversarialMethod", "Method", "build_method"]

METHODS = {
    "rcgan": "rcgan:RcGAN",
    "supn": "supn:Supn",
    "dual_domain": "dual_domain:DualDomain",
    "supervised": "supervised:Supervised",
    "score": "score:ScoreMatching",
}


def build_method(
    config: ConfigDict, view: View, groups: Sequence[str], operator: Operator | None, mesh: DataParallelMesh
) -> Method:
    return resolve_component("method", config.method, METHODS, __name__, Method)(config, view, groups, operator, mesh)
