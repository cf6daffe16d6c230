"""Process-wide settings, which only the command line applies."""

import atexit
import ctypes
import gc
import os
import platform
from importlib.util import find_spec

MALLOC_SETTINGS = {-1: 2**30, -3: 2**30, -8: 1}  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX


def tune_garbage_collector() -> None:
    """Collect less often: importing and tracing create millions of long-lived objects."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def tune_for_cpu() -> None:
    """Must run before JAX initialises its backend. Does nothing if an accelerator plugin is installed."""
    if find_spec("jax_plugins") or find_spec("libtpu"):
        return
    from jaxlib.version import __version__ as jaxlib_version

    # Each flag nearly halves the compilation time, and the programs run about as fast.
    defaults = ["--xla_backend_optimization_level=1"]
    if jaxlib_version.startswith("0.10."):  # later releases abort on this flag
        defaults.append("--xla_cpu_use_fusion_emitters=false")
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = " ".join([*(flag for flag in defaults if flag.partition("=")[0] not in flags), flags])
    # glibc unmaps large blocks immediately, and a step then spends a sixth of its time on page faults.
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
