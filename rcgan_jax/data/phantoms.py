"""Writing simulated phantom scans."""

from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.hdf5_output import create_hdf5_file
from rcgan_jax.physics.simulation import simulate_kspace
from rcgan_jax.runtime import filesystem

CREATOR = "rcgan-jax simulate"


def _write_scan(path: Path, kspace: np.ndarray) -> None:
    with filesystem.replace_atomically(path) as temporary, create_hdf5_file(temporary) as (file, _):
        file["kspace"], file.attrs["creator"] = kspace, CREATOR


def _is_simulated_scan(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return file.attrs.get("creator") == CREATOR


def write_phantoms(root: Path, scan_counts: dict[str, int], slice_count: int, coil_count: int, size: int) -> None:
    """Write `scan_counts[name]` scans to each subdirectory `name` of `root`, without replacing existing files."""
    for directory_index, (directory, scan_count) in enumerate(scan_counts.items()):
        for scan_index in range(scan_count):
            path = root / directory / f"phantom_{directory_index}_{scan_index:03}.h5"
            if not path.exists():
                rng = np.random.default_rng([directory_index, scan_index])
                _write_scan(path, simulate_kspace(rng, slice_count, coil_count, size))


def write_example_scan(path: Path, seed: int) -> None:
    """Write one 192×192 slice with 8 coils. Only a simulated scan is replaced."""
    if path.suffix != ".h5" or seed < 0:
        raise InputError(f"expected --out ending in .h5 and --seed of at least 0, got {path} and {seed}")
    if path.exists() and not _is_simulated_scan(path):
        raise filesystem.make_overwrite_error(path)
    _write_scan(path, simulate_kspace(np.random.default_rng(seed), slice_count=1, coil_count=8, size=192))
