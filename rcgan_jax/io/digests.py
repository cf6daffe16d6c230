"""Digests of file contents, which identify an input wherever it is stored."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

DIGEST_LENGTH = 16  # hexadecimal digits
BLOCK_COUNT, BLOCK_BYTES = 64, 2**16


def hash_files(paths: Sequence[Path]) -> str:
    """Hash files of up to 4 MiB in full, and a larger one by its size and `BLOCK_COUNT` evenly spaced blocks.

    Reading a training set of terabytes in full would delay every resumption by hours.
    """
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(size.to_bytes(8, "little"))
        with path.open("rb") as file:
            if size <= BLOCK_COUNT * BLOCK_BYTES:
                digest.update(file.read())
                continue
            for index in range(BLOCK_COUNT):
                file.seek(index * (size - BLOCK_BYTES) // (BLOCK_COUNT - 1))
                digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:DIGEST_LENGTH]
