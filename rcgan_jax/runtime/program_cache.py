"""Traced programs, kept beside JAX's compilation cache. That cache alone saves neither tracing nor lowering."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib

from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.cache_eviction import evict_files

MAX_CACHE_BYTES = 2**30
CHECKSUM_BYTES = 32  # a SHA-256 digest precedes each program


@functools.cache
def _hash_source_code() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def _compute_cache_key(identity: str, signature: str) -> str:
    versions = [library.__version__ for library in (jax, jaxlib, flax)]
    devices = jax.default_backend(), jax.devices()[0].device_kind
    settings = sorted(jax.config.values.items())
    description = repr([identity, signature, _hash_source_code(), versions, devices, settings])
    return hashlib.sha256(description.encode()).hexdigest()


def jit_with_disk_cache(function: Callable[..., Any], identity: str) -> Callable[..., Any]:
    """`jax.jit(function)`, which a later process need not trace again.

    `function` may run only this package's code, and `identity` must encode all its inputs except the arguments.
    """
    settings = jax.config.values
    if not (directory := settings["jax_compilation_cache_dir"]) or not settings["jax_enable_compilation_cache"]:
        return jax.jit(function)
    programs: dict[str, Callable[..., Any]] = {}

    def load_or_export_program(signature: str, arrays: list[Any], structure: Any) -> jax.export.Exported:
        path = filesystem.parse_path(directory) / "traced" / _compute_cache_key(identity, signature)
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:CHECKSUM_BYTES] == hashlib.sha256(stored[CHECKSUM_BYTES:]).digest():
                return jax.export.deserialize(bytearray(stored[CHECKSUM_BYTES:]))
        exported = jax.export.export(jax.jit(lambda *flat: function(*jax.tree.unflatten(structure, flat))))(*arrays)
        with contextlib.suppress(OSError):  # a full or read-only cache only costs time
            program = bytes(exported.serialize())
            filesystem.write_bytes(path, hashlib.sha256(program).digest() + program)
            evict_files(Path(path).parent.glob("[!.]*"), MAX_CACHE_BYTES)
        return exported

    def call_program(*arguments: Any) -> Any:
        arrays, structure = jax.tree.flatten(arguments)
        signature = repr([(key_path, jax.typeof(array)) for key_path, array in jax.tree.leaves_with_path(arguments)])
        if signature not in programs:
            programs[signature] = jax.jit(load_or_export_program(signature, arrays, structure).call)
        return programs[signature](*arrays)

    return call_program
