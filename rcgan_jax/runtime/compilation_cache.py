"""Agreement between hosts on JAX's persistent compilation cache."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress

import jax
from etils import epath
from jax.experimental.compilation_cache import compilation_cache

from rcgan_jax.errors import list_io_errors
from rcgan_jax.runtime import distributed, filesystem

logger = logging.getLogger(__name__)


def disable_unshared_cache() -> None:
    """Disable the cache on all hosts, unless all read one directory. All hosts must call it.

    Only process 0 writes the cache. With host-local directories it would load a program while the others compile it,
    and a compilation that exchanges autotuning results would wait for process 0 indefinitely.
    """
    if jax.process_count() == 1:
        return
    settings = jax.config.values
    directory = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    marker_name = distributed.run_on_first_host(lambda: f".shared-{os.urandom(8).hex()}")

    def access_marker(operation: Callable[[epath.Path], object]) -> bool:
        with suppress(*list_io_errors()):  # an inaccessible cache counts as not shared
            return bool(directory and operation(filesystem.parse_path(directory) / marker_name))
        return False

    distributed.run_on_first_host(lambda: access_marker(lambda path: filesystem.write_text(path, "")))
    is_visible = distributed.reduce_across_hosts(lambda: access_marker(lambda path: path.exists()), list)
    distributed.run_on_first_host(lambda: access_marker(lambda path: path.unlink()))
    if directory and not all(is_visible):
        logger.info("The compilation cache is off, since the hosts do not share JAX_COMPILATION_CACHE_DIR.")
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # JAX reads that setting only at its first compilation
