"""Turning SIGTERM and Ctrl-C into a request to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from jax.experimental.multihost_utils import reached_preemption_sync_point


@contextmanager
def handle_stop_signals() -> Iterator[Callable[[int], bool]]:
    """Yield `should_stop(step)`, to call at every step. All hosts get the same result. A second SIGINT interrupts."""
    requested, is_multi_host = threading.Event(), jax.process_count() > 1
    # Among several hosts, JAX's runtime catches SIGTERM itself, and selects a step that no host has passed.
    signals = [signal.SIGINT] if is_multi_host else [signal.SIGINT, signal.SIGTERM]
    # Python delivers signals to the main thread alone.
    old_handlers = {n: signal.getsignal(n) for n in signals if threading.current_thread() is threading.main_thread()}

    def request_stop(signum: int, _: object) -> None:
        requested.set()
        if is_multi_host:
            signal.raise_signal(signal.SIGTERM)
        # A scheduler and a wrapper script may each send SIGTERM, so only a second SIGINT aborts the save.
        if signum == signal.SIGINT:
            signal.signal(signum, old_handlers[signal.SIGINT] or signal.SIG_DFL)

    for signum in old_handlers:
        signal.signal(signum, request_stop)
    try:
        yield reached_preemption_sync_point if is_multi_host else lambda _: requested.is_set()
    finally:
        for signum, handler in old_handlers.items():
            signal.signal(signum, handler or signal.SIG_DFL)
