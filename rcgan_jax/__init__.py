"""Fast, calibrated posterior sampling for imaging inverse problems."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcgan_jax import conformal, methods, metrics, physics, posterior, supn
    from rcgan_jax.config import get_config
    from rcgan_jax.evaluation.comparison import compare
    from rcgan_jax.evaluation.run import evaluate
    from rcgan_jax.exporting.run import export
    from rcgan_jax.inference.run import sample
    from rcgan_jax.sampling.calibration_check import check_calibration, rescale_samples
    from rcgan_jax.sampling.loading import load
    from rcgan_jax.sampling.sampler import Sampler
    from rcgan_jax.training.run import train

__all__ = ["Sampler", "compare", "evaluate", "export", "get_config", "load", "sample", "train"]
__all__ += ["check_calibration", "rescale_samples"]
__all__ += ["conformal", "methods", "metrics", "physics", "posterior", "supn"]  # submodules

# Imported on first use, so that sampling loads no data or training library and --help loads no JAX.
_LAZY_ATTRIBUTE_MODULES = {
    "Sampler": "sampling.sampler",
    "check_calibration": "sampling.calibration_check",
    "rescale_samples": "sampling.calibration_check",
    "load": "sampling.loading",
    "get_config": "config",
    "train": "training.run",
    "evaluate": "evaluation.run",
    "compare": "evaluation.comparison",
    "sample": "inference.run",
    "export": "exporting.run",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_ATTRIBUTE_MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_ATTRIBUTE_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
