"""Siemens raw data (.dat), read by twixtools and described with ISMRMRD's headers."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.axes import AxesSpec
from rcgan_jax.io.scans.header import IsmrmrdHeader
from rcgan_jax.io.scans.kspace_checks import is_radial
from rcgan_jax.io.scans.reader import NotAScanError, ScanReader
from rcgan_jax.io.scans.scan import Scan

SIGNATURE, SIGNATURE_SEARCH_BYTES = b"Config\0", 2**14  # the first protocol section follows the table of measurements
MAX_PADDING_BYTES = 2**16  # after the last block
READOUT_OVERSAMPLING = 2
TRAJECTORIES = {1: "cartesian", 2: "radial", 4: "spiral", 8: "blade"}  # by ucTrajectory
CALIBRATION_MODES = {2: "embedded", 4: "separate", 8: "separate"}  # by ucRefScanMode
COUNTER_NAMES = {
    "Lin": "kspace_encode_step_1",
    "Par": "kspace_encode_step_2",
    "Ave": "average",
    "Sli": "slice",
    "Eco": "contrast",
    "Phs": "phase",
    "Rep": "repetition",
    "Set": "set",
}
FLAG_NAMES = {
    "NOISEADJSCAN": "ACQ_IS_NOISE_MEASUREMENT",
    "PATREFSCAN": "ACQ_IS_PARALLEL_CALIBRATION",
    "PATREFANDIMASCAN": "ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING",
    "REFLECT": "ACQ_IS_REVERSE",
    "PHASCOR": "ACQ_IS_PHASECORR_DATA",
    "RTFEEDBACK": "ACQ_IS_RTFEEDBACK_DATA",
    "HPFEEDBACK": "ACQ_IS_HPFEEDBACK_DATA",
    "PHASESTABSCAN": "ACQ_IS_PHASE_STABILIZATION",
    "REFPHASESTABSCAN": "ACQ_IS_PHASE_STABILIZATION_REFERENCE",
    "RETRO_DUMMYSCAN": "ACQ_IS_DUMMYSCAN_DATA",
    "noname60": "ACQ_IS_DUMMYSCAN_DATA",
}


def _convert_block_headers(blocks: Sequence[Any]) -> np.ndarray:
    """ISMRMRD acquisition headers for twixtools' measurement data blocks."""
    import ismrmrd.hdf5
    from scipy.spatial.transform import Rotation
    from twixtools.mdh_def import mask_dict

    source = np.frombuffer(b"".join(bytes(block.mdh) for block in blocks), np.dtype(type(blocks[0].mdh)))
    headers = np.zeros(len(blocks), ismrmrd.hdf5.acquisition_header_dtype)
    for name, flag in FLAG_NAMES.items():
        headers["flags"] |= (source["EvalInfoMask"] >> mask_dict[name] & 1) << (getattr(ismrmrd, flag) - 1)
    for name, counter in COUNTER_NAMES.items():
        headers["idx"][counter] = source["Counter"][name]
    headers["number_of_samples"], headers["active_channels"] = source["SamplesInScan"], source["UsedChannels"]
    headers["discard_pre"], headers["discard_post"] = source["CutOff"]["Pre"], source["CutOff"]["Post"]
    headers["center_sample"] = source["CenterCol"]
    headers["position"] = np.column_stack([source["SliceData"]["SlicePos"][name] for name in ("Sag", "Cor", "Tra")])
    quaternions = source["SliceData"]["Quaternion"]  # scalar first
    if (is_set := quaternions.any(axis=1)).any():
        rotations = Rotation.from_quat(np.roll(quaternions[is_set], -1, axis=1)).as_matrix()
        for column, name in enumerate(("phase_dir", "read_dir", "slice_dir")):
            headers[name][is_set] = rotations[:, :, column]
    return headers


def _describe_counter(step: int, last: int, centre: int, protocol_size: int) -> tuple[int, dict[str, int]]:
    """The encoded size along a phase-encoding axis, and limits that span it, so that omitted lines are unmeasured."""
    size = max(protocol_size, 2 * centre, 2 * (last - centre) + 1)
    size += size % 2 * (size > protocol_size)
    limits = {"minimum": centre - size // 2, "center": centre, "maximum": centre + (size - 1) // 2}
    return size, {f"encodingLimits/kspace_encoding_step_{step}/{name}": value for name, value in limits.items()}


def _describe_encoding(protocol: Mapping[str, Any], blocks: Sequence[Any]) -> dict[str, Any]:
    """The fields of ISMRMRD's `encoding`, from the protocol and the imaging `blocks` of a product sequence."""
    kspace, first_slice, mdh = protocol["sKSpace"], protocol["sSliceArray"]["asSlice"][0], blocks[0].mdh
    fov = first_slice["dReadoutFOV"], first_slice["dPhaseFOV"], first_slice["dThickness"]
    base_size, last_partition = kspace["lBaseResolution"], max(block.cPar for block in blocks)
    last_line = max(block.cLin for block in blocks)
    width, fields = _describe_counter(1, last_line, mdh.CenterLin, kspace["lPhaseEncodingLines"])
    depth, recon_depth = 1, 1
    if last_partition:
        depth, limits = _describe_counter(2, last_partition, mdh.CenterPar, kspace["lPartitions"])
        fields, recon_depth = fields | limits, kspace["lImagesPerSlab"]
    factors = [1 + kspace.get(f"d{name}OversamplingForDialog", 0) for name in ("Phase", "Slice")]
    vectors = {
        "encodedSpace/matrixSize": (READOUT_OVERSAMPLING * base_size, width, depth),
        "encodedSpace/fieldOfView_mm": np.multiply(fov, [READOUT_OVERSAMPLING, *factors]),
        "reconSpace/matrixSize": (base_size, round(base_size * fov[1] / fov[0]), recon_depth),
        "reconSpace/fieldOfView_mm": fov,
    }
    for name, values in vectors.items():
        fields |= {f"{name}/{axis}": value for axis, value in zip("xyz", values, strict=True)}
    multiband_factor = protocol.get("sSliceAcceleration", {}).get("lMultiBandFactor", 1)
    return fields | {
        "trajectory": TRAJECTORIES.get(kspace.get("ucTrajectory", 1), "non-Cartesian"),
        "parallelImaging/calibrationMode": CALIBRATION_MODES.get(protocol.get("sPat", {}).get("ucRefScanMode"), ""),
        "parallelImaging/multiband/multiband_factor": multiband_factor,
    }


def _make_header(path: Path, fields: Mapping[str, Any]) -> IsmrmrdHeader:
    root = ElementTree.Element("ismrmrdHeader")
    for name, value in fields.items():
        element = root
        for tag in name.split("/"):
            child = element.find(tag)
            element = ElementTree.SubElement(element, tag) if child is None else child
        element.text = str(value)
    return IsmrmrdHeader(path, np.array(ElementTree.tostring(root)))


def _read_blocks(path: Path) -> tuple[Mapping[str, Any], list[Any]]:
    """The last measurement's protocol and blocks. The adjustments before it supply a noise scan, if it has none."""
    import twixtools

    with path.open("rb") as file:
        if SIGNATURE not in file.read(SIGNATURE_SEARCH_BYTES):
            raise NotAScanError(f"{path}: is not Siemens raw data")
        file.seek(max(path.stat().st_size - MAX_PADDING_BYTES, 0))
        if not any(file.read()):  # twixtools does not advance past a block header of zeros
            raise InputError(f"{path}: is truncated: its last {MAX_PADDING_BYTES:,} bytes were never written")
    *adjustments, measurement = twixtools.read_twix(
        str(path), parse_pmu=False, parse_geometry=False, verbose=False, keep_acqend=True, keep_syncdata=False
    )
    if not (measurement["mdb"] and measurement["mdb"][-1].is_flag_set("ACQEND")):
        raise InputError(f"{path}: is truncated: its last measurement has no ACQEND block")
    blocks = measurement["mdb"][:-1]
    if not any(block.is_flag_set("NOISEADJSCAN") for block in blocks):
        blocks = [
            block for other in adjustments for block in other["mdb"] if block.is_flag_set("NOISEADJSCAN")
        ] + blocks
    return measurement["hdr"], blocks


def _reject_non_cartesian(scan: Scan) -> Scan:
    if is_radial(scan.kspace):
        raise InputError(f"{scan.path}: looks radial or spiral, and only Cartesian scans can be read")
    return scan


def open_siemens(path: Path, axes: AxesSpec) -> ScanReader:
    with warnings.catch_warnings():  # the ismrmrd package is slow to import, and turns on every warning as it does
        from rcgan_jax.io.scans.readouts import check_record_count, open_readouts

    sections, blocks = _read_blocks(path)
    check_record_count(path, len(blocks))
    protocol, imaging_blocks = sections["MeasYaps"], [block for block in blocks if block.is_image_scan()]
    if not imaging_blocks:
        raise NotAScanError(f"{path}: holds no readouts of an image, only noise or calibration")
    # A Pulseq protocol is that of the interpreter, and not of the sequence that it played.
    is_described = imaging_blocks[0].mdh.CenterLin > 0 and "pulseq" not in protocol.get("tSequenceFileName", "").lower()
    encoding = _describe_encoding(protocol, imaging_blocks) if is_described else {}
    polarities = {(block.cEco, block.is_flag_set("REFLECT")) for block in imaging_blocks}
    if len(polarities) > len(dict(polarities)):  # both within one echo
        encoding["trajectory"] = "epi"
    fields = {f"encoding/{name}": value for name, value in encoding.items()} | {
        "acquisitionSystemInformation/systemVendor": "SIEMENS",
        "subjectInformation/patientID": sections["Config"].get("PatientID", ""),
        "measurementInformation/protocolName": protocol.get("tProtocolName", ""),
    }

    def load_samples(indices: np.ndarray) -> np.ndarray:
        return np.fromiter((blocks[index].data.ravel().view(np.float32) for index in indices), object)

    headers, header = _convert_block_headers(blocks), _make_header(path, fields)
    reader = open_readouts(path, headers, header, axes, lambda: nullcontext(load_samples))
    return reader if is_described else replace(reader, read_scan=lambda: _reject_non_cartesian(reader.read_scan()))
