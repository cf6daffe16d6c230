"""An exclusive lock on a run directory. Both the file lock and the lease expire if the process is killed."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import filelock
from etils import epath

from rcgan_jax.errors import InputError, list_io_errors
from rcgan_jax.runtime import distributed, filesystem

logger = logging.getLogger(__name__)

LOCK_FILE = ".host0.lock"
RENEWAL_SECONDS = 5.0
LEASE_TIMEOUT_RENEWALS = 4


def _make_busy_error(run: epath.Path) -> InputError:
    return InputError(f"{run}: another process is training there")


@contextmanager
def _acquire_file_lock(run: epath.Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout as error:
        raise _make_busy_error(run) from error
    with lock:
        yield


@contextmanager
def _acquire_lease(run: epath.Path) -> Iterator[None]:
    """A bucket has no locks, so the holder rewrites an object periodically. Clocks need not be synchronised."""
    path, released = run / LOCK_FILE, threading.Event()

    def read_token() -> bytes | None:
        with suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    def write_token() -> bytes:
        path.write_bytes(token := os.urandom(16))
        return token

    def renew_lease() -> None:
        while not released.wait(RENEWAL_SECONDS):
            try:
                write_token()
            except list_io_errors() as error:  # gcsfs has already retried a transient error
                logger.warning("The lease on %s was not renewed (%r); retrying.", run, error)

    if previous_token := read_token():
        logger.info("Waiting for the previous lease on %s to expire.", run)
        for _ in range(LEASE_TIMEOUT_RENEWALS):
            time.sleep(RENEWAL_SECONDS)
            if read_token() not in (previous_token, None):
                raise _make_busy_error(run)
    token = write_token()
    time.sleep(RENEWAL_SECONDS / 2)  # of two that start together, the later write wins
    if read_token() != token:
        raise _make_busy_error(run)
    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        with suppress(*list_io_errors()):  # the lease then expires
            path.unlink()


@contextmanager
def acquire_run_lock(run: epath.Path) -> Iterator[None]:
    acquire = _acquire_lease if filesystem.is_bucket_path(run) else _acquire_file_lock
    with ExitStack() as stack:
        distributed.run_on_first_host(lambda: stack.enter_context(acquire(run)))
        yield
