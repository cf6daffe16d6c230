"""The errors that the user can correct: bad input, and failed storage."""

import sys
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Names a file, key or argument and what is wrong with it. The command line prints it without a traceback."""


def list_io_errors() -> tuple[type[Exception], ...]:
    """OSError, and what gcsfs raises after its last retry, which does not derive from OSError."""
    gcsfs_retry = sys.modules.get("gcsfs.retry")  # slow to import, and loaded by the first access to a bucket
    return (OSError, gcsfs_retry.HttpError, *gcsfs_retry.RETRIABLE_EXCEPTIONS) if gcsfs_retry else (OSError,)


class MetricUnavailableError(InputError):
    """A metric lacks its weights or enough examples. `reason` holds no path, so a shared table can state it."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{detail}: {reason}" if detail else reason)
        self.reason = reason


def get_option(key: str, name: str, options: Mapping[str, T]) -> T:
    """Return `options[name]`, where `name` is the value of the config key `key`."""
    if name not in options:
        raise InputError(f"{key} is {name!r}; it must be one of {', '.join(options)}")
    return options[name]
