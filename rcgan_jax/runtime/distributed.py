"""Multi-host initialisation and host-level collectives. With one host, the collectives are plain calls."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from flax import serialization

from rcgan_jax.errors import InputError, list_io_errors

T = TypeVar("T")

AUTO_COORDINATOR = "auto"
LOOPBACK_PREFIXES = ("localhost:", "127.", "[::1]:")
# A host that fails alone waits this long for the others, and then the runtime ends them all.
SHUTDOWN_TIMEOUT_SECONDS = 30
# Preparing a cache can take hours. A host that has died is detected by its missing heartbeat instead.
WAIT_TIMEOUT_MS = 7 * 24 * 3600 * 1000

_round_counter = itertools.count()


def connect_hosts(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Initialise `jax.distributed` at the address `coordinator`. Only "auto" enables cluster detection."""
    if coordinator in (None, AUTO_COORDINATOR):
        if (num_processes, process_id) != (None, None):
            raise InputError("--num-processes and --process-id go with --coordinator HOST:PORT")
        if coordinator:
            try:
                jax.distributed.initialize(shutdown_timeout_seconds=SHUTDOWN_TIMEOUT_SECONDS)
            except ValueError as error:
                raise InputError(f"--coordinator auto found no cluster ({error}); give HOST:PORT") from error
        return
    host, _, port = str(coordinator).rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator is {coordinator!r}; it must be HOST:PORT or {AUTO_COORDINATOR}")
    if num_processes is None or process_id is None or not 0 <= process_id < num_processes:
        raise InputError("--coordinator HOST:PORT needs --num-processes N, and a --process-id from 0 to N − 1")
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        # By default the coordinator listens on every interface, which hosts on one machine do not need.
        coordinator_bind_address=coordinator if str(coordinator).startswith(LOOPBACK_PREFIXES) else None,
        shutdown_timeout_seconds=SHUTDOWN_TIMEOUT_SECONDS,
    )


def is_first_host() -> bool:
    return jax.process_index() == 0


def reduce_across_hosts(compute_local_value: Callable[[], Any], reduce_values: Callable[[Iterator[Any]], T]) -> T:
    """Call `compute_local_value` on every host and `reduce_values` on process 0, and broadcast the result.

    An InputError or I/O error on any host is raised on all. Values (dicts, lists, arrays and scalars) pass through the
    coordinator's key-value store, since a device collective would time out while one host is busy.
    """
    if jax.process_count() == 1:
        return reduce_values(iter([compute_local_value()]))
    from jax._src.distributed import global_state  # the store has no public name; Orbax reaches it this way too

    store: Any = global_state.client
    round_index = next(_round_counter)

    def publish_result(name: object, function: Callable[[], Any]) -> None:
        try:
            message = {"value": function()}
        except (InputError,) + list_io_errors() as error:
            message = {"error": str(error)}
        store.key_value_set_bytes(f"rcgan_jax/{round_index}/{name}", serialization.msgpack_serialize(message))

    def fetch_result(name: object) -> Any:
        data = store.blocking_key_value_get_bytes(f"rcgan_jax/{round_index}/{name}", WAIT_TIMEOUT_MS)
        message = serialization.msgpack_restore(data)
        if "error" in message:
            raise InputError(message["error"])
        return message["value"]

    publish_result(jax.process_index(), compute_local_value)
    if is_first_host():
        publish_result("result", lambda: reduce_values(map(fetch_result, range(jax.process_count()))))
    result = fetch_result("result")
    if is_first_host():  # every host has contributed to this round, so none still reads the previous one
        store.key_value_delete(f"rcgan_jax/{round_index - 1}")
    return result


def run_on_first_host(function: Callable[[], T]) -> T:
    """Call `function` on process 0 after a barrier, and broadcast its result."""

    def call_after_barrier(arrivals: Iterator[None]) -> T:
        list(arrivals)
        return function()

    return reduce_across_hosts(lambda: None, call_after_barrier)


def run_on_every_host(function: Callable[[], T]) -> T:
    """Call `function` on every host, and return the local result once all have succeeded."""
    results: list[T] = []
    reduce_across_hosts(lambda: results.append(function()), list)
    return results[0]


def run_after_first_host(function: Callable[[], T]) -> T:
    """Call `function` on process 0 and then on the others, which can reuse what it cached. Return the local result."""
    results: list[T] = []
    run_on_first_host(lambda: results.append(function()))
    return run_on_every_host(lambda: results[0] if results else function())
