"""ISMRMRD files: one HDF5 record per readout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AxesSpec
from rcgan_jax.io.scans.header import IsmrmrdHeader
from rcgan_jax.io.scans.reader import ScanReader
from rcgan_jax.io.scans.readout_assembly import RECORDS_PER_BLOCK, SampleLoader
from rcgan_jax.io.scans.readouts import check_record_count, open_readouts


def open_mrd(path: Path, group: str, header: IsmrmrdHeader, axes: AxesSpec) -> ScanReader:
    with h5py.File(path, "r") as file:
        records = file[group]["data"]
        check_record_count(path, len(records))
        # Read full records: for a single field, HDF5 still reads the samples and leaks their memory.
        headers = np.empty(len(records), records.dtype["head"])
        for start in range(0, len(records), RECORDS_PER_BLOCK):
            headers[start : start + RECORDS_PER_BLOCK] = records[start : start + RECORDS_PER_BLOCK]["head"]
    if unwritten_count := np.count_nonzero((headers["version"] == 0) & (headers["number_of_samples"] == 0)):
        raise InputError(f"{path}: is incomplete: {unwritten_count} of its {len(headers)} readouts were never written")

    @contextmanager
    def open_samples() -> Iterator[SampleLoader]:
        with h5py.File(path, "r") as file:
            records = file[group]["data"]
            yield lambda indices: records[indices[0] : indices[-1] + 1]["data"][indices - indices[0]]

    return open_readouts(path, headers, header, axes, open_samples)
