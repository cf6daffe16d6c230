"""The package's warnings, collected without paths so that they can be stored with a result."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath


class WarningLog(logging.Handler):
    """A warning that concerns a file or a run must start with "%s" for it, and name no other path.

    That argument is stored as `extra["subject"]`, by default "The input". `extra={"is_stored": False}` omits a warning.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.entries: list[tuple[str, str]] = []  # (file name, message)

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "is_stored", True) and str(record.msg).startswith("%s") and isinstance(record.args, tuple):
            message = record.msg % (getattr(record, "subject", "The input"), *record.args[1:])
            self.entries.append((PurePath(str(record.args[0])).name, message))

    def get_messages(self, excluded_names: Collection[str] = ()) -> list[str]:
        """Return the distinct messages, except those about the files `excluded_names`."""
        return list(dict.fromkeys(message for name, message in self.entries if name not in excluded_names))


@contextmanager
def record_warnings(log: WarningLog | None = None) -> Iterator[WarningLog]:
    """Add the block's warnings to `log`, or to a new one."""
    logger, log = logging.getLogger("rcgan_jax"), log or WarningLog()
    # Python prints through `lastResort` only while no handler is installed.
    handlers = [log] if logger.hasHandlers() or not logging.lastResort else [log, logging.lastResort]
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield log
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
