"""Settings that fix shapes or dtypes, and so must be chosen when tracing. Kernels are chosen when lowering."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

EMULATED_BFLOAT16_CAPABILITIES = ("5.", "6.", "7.")  # CUDA compute capabilities below 8.0, such as a T4's or V100's


class BackendSettings(NamedTuple):
    network_dtype: jnp.dtype  # of convolutions
    chunk_entries: int  # array entries per sample chunk: sized for the cache on a CPU, and to saturate an accelerator
    scoring_entries: int  # of x in one device's batch for evaluation, which holds 32 samples' images of each
    slice_threads: int  # slices in flight: each fills about one CPU core, and overlaps an accelerator's transfers


CPU_SETTINGS = BackendSettings(jnp.dtype(jnp.float32), 2**19, 2**19, 4)
ACCELERATOR_SETTINGS = BackendSettings(jnp.dtype(jnp.bfloat16), 2**25, 2**23, 3)


def get_backend_settings() -> BackendSettings:
    if jax.default_backend() == "cpu":
        # In jaxlib 0.11, an FFT blocks a thread of XLA's pool while it waits for the others, so several can deadlock.
        return CPU_SETTINGS._replace(slice_threads=1) if jax.__version__.startswith("0.11.") else CPU_SETTINGS
    if getattr(jax.local_devices()[0], "compute_capability", "").startswith(EMULATED_BFLOAT16_CAPABILITIES):
        return ACCELERATOR_SETTINGS._replace(network_dtype=jnp.dtype(jnp.float32))  # float16 would need loss scaling
    return ACCELERATOR_SETTINGS


def get_network_dtype() -> jnp.dtype:
    """The backend's type, or float32 under `jax.default_matmul_precision("highest")`, which jit's cache tracks."""
    is_precise = jax.config.values["jax_default_matmul_precision"] in ("highest", "float32")
    return jnp.dtype(jnp.float32) if is_precise else get_backend_settings().network_dtype
