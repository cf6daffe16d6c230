"""Raw data as a list of readouts, which their ISMRMRD acquisition headers index into k-space."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import ismrmrd
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AxesSpec
from rcgan_jax.io.scans.construction import make_scan
from rcgan_jax.io.scans.geometry import Geometry, find_slice_stack, sort_slices
from rcgan_jax.io.scans.header import IsmrmrdHeader
from rcgan_jax.io.scans.reader import ScanReader, check_scan_limits
from rcgan_jax.io.scans.readout_assembly import (
    RecordGrid,
    SampleLoader,
    assemble_kspace,
    compute_whitening_matrix,
    get_sample_range,
)
from rcgan_jax.io.scans.readout_selection import has_flags, select_records
from rcgan_jax.io.scans.sampling_pattern import make_range_flags
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.io.scans.volume import measure_echo_symmetry
from rcgan_jax.ops.spatial import get_centre_slices

logger = logging.getLogger(__name__)

MAX_RECORDS = 2**20
COUNTER_NAMES = {"y": "kspace_encode_step_1", "z": "kspace_encode_step_2"}


def check_record_count(path: Path, count: int) -> None:
    if count > MAX_RECORDS:
        raise InputError(f"{path}: {count:,} readouts are past the limits of {MAX_RECORDS:,} a file")


def _get_echo_samples(headers: np.ndarray) -> np.ndarray:
    """The index of zero frequency in each readout. Some writers leave it at 0."""
    return np.where(headers["center_sample"] > 0, headers["center_sample"], sum(get_sample_range(headers)) // 2)


def _locate_samples(headers: np.ndarray, height: int) -> tuple[int, np.ndarray]:
    """Return the readout's size, at least `height`, and the index there of each record's first sample."""
    first, stop = get_sample_range(headers)
    # A readout as long as the grid fills it. `make_scan` moves its echo to the centre, if the data confirm it.
    centres = np.where(stop - first == height, first + height // 2, _get_echo_samples(headers))
    centres = np.where(headers["number_of_samples"] == height, height // 2, centres)
    # Limits and readouts can exceed the declared matrix. The grid then grows, so that nothing measured is lost.
    height = max(height, 2 * int((centres - first).max()), 2 * int((stop - centres).max()) - 1)
    return height, height // 2 - centres


def _locate_counters(headers: np.ndarray, header: IsmrmrdHeader, axis: str) -> tuple[int, np.ndarray, int]:
    """Return the size of `axis`, y or z, each record's index along it, and that index minus the record's counter."""
    counters = headers["idx"][COUNTER_NAMES[axis]].astype(int)
    low, high = int(counters.min()), int(counters.max())
    size = max(header.get_encoding(axis).encoded_size or high + 1, high - low + 1)
    offset = min(max(header.get_offset(axis, size), -low), size - 1 - high)
    return size, counters + offset, offset


def _get_poses(headers: np.ndarray, header: IsmrmrdHeader, is_volume: bool) -> tuple[np.ndarray, np.ndarray]:
    """The positions (n, 3), and the directions (n, 3, 3) in which the row, column and slice indices increase."""
    names = ("slice_dir", "phase_dir", "read_dir") if is_volume else ("read_dir", "phase_dir", "slice_dir")
    directions = np.stack([headers[name] for name in names], axis=1).astype(float)
    # Siemens data have the opposite sign convention, so the inverse FFT reverses each Fourier-encoded axis.
    if "siemens" in header.get_text("acquisitionSystemInformation/systemVendor").lower():
        directions[:, : 2 + is_volume] *= -1
    return headers["position"].astype(float), directions


def _locate_records(
    path: Path, all_headers: np.ndarray, records: np.ndarray, header: IsmrmrdHeader
) -> tuple[RecordGrid, Geometry]:
    headers, readout = all_headers[records], header.get_encoding("x")
    height, first_samples = _locate_samples(headers, readout.encoded_size)
    width, lines, line_offset = _locate_counters(headers, header, "y")
    columns, coils = header.locate_encoding("y", line_offset), int(headers["active_channels"][0])
    _, first_records, slices = np.unique(headers["idx"]["slice"], return_index=True, return_inverse=True)
    if not np.ptp(headers["idx"][COUNTER_NAMES["z"]]):
        positions, directions = _get_poses(headers[first_records], header, is_volume=False)
        order, thickness = sort_slices(positions, directions), header.get_encoding("z").recon_fov
        grid = RecordGrid(
            records, (len(order), coils, height, width), order.argsort()[slices], lines, first_samples, None
        )
        rows = replace(readout, centre=int(np.median(first_samples + _get_echo_samples(headers))))
        return grid, Geometry(rows, columns, thickness, find_slice_stack(positions[order], directions, thickness))
    if len(first_records) > 1:
        raise InputError(f"{path}: is a 3-D scan of {len(first_records)} slabs, and only one slab can be read")
    depth, partitions, partition_offset = _locate_counters(headers, header, "z")
    slice_count, spacing = readout.compute_output_grid(height)
    (crop,) = get_centre_slices((height,), (slice_count,))
    positions, directions = _get_poses(headers[:1], header, is_volume=True)
    stack = find_slice_stack(positions + (crop.start - height // 2) * spacing * directions[:, 2], directions, spacing)
    grid = RecordGrid(records, (depth, coils, height, width), partitions, lines, first_samples, crop)
    return grid, Geometry(header.locate_encoding("z", partition_offset), columns, spacing, stack)


def _locate_calibration(all_headers: np.ndarray, records: np.ndarray, image: RecordGrid) -> RecordGrid:
    """A grid that just holds the calibration lines. GRAPPA is shift-invariant, so their centre does not matter."""
    counters, (plane_count, coils, height, _) = all_headers["idx"][records], image.shape
    lines, planes = (counters[name].astype(int) - counters[name].min() for name in COUNTER_NAMES.values())
    if image.readout_crop is None:
        plane_indices = np.zeros(2**16, int)
        plane_indices[all_headers["idx"]["slice"][image.records]] = image.planes
        planes = plane_indices[counters["slice"]]
    else:
        plane_count = int(planes.max()) + 1
    shape = (plane_count, coils, height, int(lines.max()) + 1)
    first_samples = height // 2 - _get_echo_samples(all_headers[records])
    return RecordGrid(records, shape, planes, lines, first_samples, image.readout_crop)


def _check_sequence(path: Path, header: IsmrmrdHeader) -> None:
    if (trajectory := header.get_text("encoding/trajectory").lower()) not in ("", "cartesian"):
        raise InputError(f"{path}: its trajectory is {trajectory}, and only Cartesian scans can be read")
    if header.get_floats("parallelImaging/multiband", "multiband_factor")[0] > 1:
        raise InputError(f"{path}: is a multiband scan, and only separately excited slices can be read")


def _check_readouts(path: Path, headers: np.ndarray) -> None:
    coils, (first, stop) = np.unique(headers["active_channels"]).tolist(), get_sample_range(headers)
    if len(coils) > 1:
        raise InputError(f"{path}: its readouts differ in their number of coils, from {coils[0]} to {coils[-1]}")
    if 0 in coils or (first >= stop).any():
        raise InputError(f"{path}: some of its readouts are empty")


def open_readouts(
    path: Path,
    headers: np.ndarray,
    header: IsmrmrdHeader,
    axes: AxesSpec,
    open_samples: Callable[[], AbstractContextManager[SampleLoader]],
) -> ScanReader:
    """Open a file with the acquisition `headers` and the XML `header`."""
    _check_sequence(path, header)
    records, calibration_records = select_records(path, headers, header, axes)
    _check_readouts(path, headers[np.concatenate([records, calibration_records])])
    image, geometry = _locate_records(path, headers, records, header)
    grids = [image, *([_locate_calibration(headers, calibration_records, image)] if len(calibration_records) else [])]
    for grid in grids:
        check_scan_limits(path, grid.scan_shape)

    def read_scan() -> Scan:
        if len(np.unique(has_flags(headers[records], ismrmrd.ACQ_IS_REVERSE))) > 1:
            logger.warning("%s mixes forward and reversed readouts. No phase correction is made for that.", path.name)
        fraction = 1.0
        if image.readout_crop is not None:
            bounds = *get_sample_range(headers[records]), _get_echo_samples(headers[records])
            first, stop, centre = (image.first_samples + bound for bound in bounds)
            is_measured = make_range_flags(image.shape[2], (first.max(), stop.min()))
            fraction = measure_echo_symmetry(path, is_measured, int(np.median(centre)))
        with open_samples() as load_samples:
            whitening = compute_whitening_matrix(path, load_samples, headers, image.shape[1])
            kspace, *calibration = (assemble_kspace(path, load_samples, headers, grid, whitening) for grid in grids)
        scan = make_scan(path, kspace, geometry, calibration=calibration[0] if calibration else None)
        return replace(scan, symmetric_echo_fraction=fraction)

    protocol_name = header.get_text("measurementInformation/protocolName")
    return ScanReader(image.scan_shape, read_scan, header.get_patient_id(), protocol_name)
