"""Progress bars."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10


def make_progress_bar(
    title: str, unit: str, items: Iterable[Any] | None = None, leave: bool = False, **options: Any
) -> tqdm:
    """Without a terminal, the bar is delayed and updates rarely. Use it in `with`, so that errors clear it."""
    delay = 0 if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
    return tqdm(items, title, unit=unit, leave=leave, delay=delay, mininterval=delay or 0.5, miniters=1, **options)
