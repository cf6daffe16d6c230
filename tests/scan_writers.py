"""Writing k-space (slices, coils, H, W) as other programs store it."""

import struct

import h5py
import ismrmrd
import numpy as np
import scipy.io
from helpers import write_scan
from twixtools import mdh_def

MRD_HEADER_TEMPLATE = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{outer}<encoding>
<encodedSpace><matrixSize><x>{height}</x><y>{width}</y></matrixSize></encodedSpace>{inner}</encoding></ismrmrdHeader>"""


def format_encoding_limits(last, centre):
    return (
        f"<encodingLimits><kspace_encoding_step_1><maximum>{last}</maximum><center>{centre}</center>"
        "</kspace_encoding_step_1></encodingLimits>"
    )


def make_volume_readouts(kspace, *flags, **fields):
    """A record for each measured line of 3-D `kspace` (readout, coils, partitions, lines)."""
    return [
        make_readout(kspace[:, :, z, y].T, y, *flags, counters={"kspace_encode_step_2": z}, **fields)
        for z, y in np.argwhere(kspace.any(axis=(0, 1))).tolist()
    ]


def make_readout(values, line=0, *flags, counters=None, **fields):
    record = ismrmrd.Acquisition.from_array(np.ascontiguousarray(values, np.complex64), **fields)
    for name, value in {"kspace_encode_step_1": line, **(counters or {})}.items():
        setattr(record.idx, name, value)
    for flag in flags:
        record.set_flag(flag)
    return record


def make_readouts(kspace, *flags, first_line=0, counters=None, **fields):
    """A record for each column that was measured."""
    return [
        make_readout(
            values[..., column], column - first_line, *flags, counters={"slice": index} | (counters or {}), **fields
        )
        for index, values in enumerate(kspace)
        for column in np.flatnonzero(values.any(axis=(0, 1))).tolist()
    ]


def write_records(path, records, height, width, inner="", outer="", group="dataset"):
    """The records go in shuffled, since their order must not matter."""
    with ismrmrd.File(path) as file:
        file[group].acquisitions = [records[i] for i in np.random.default_rng(0).permutation(len(records))]
    with ismrmrd.Dataset(path, group) as file:
        file.write_xml_header(MRD_HEADER_TEMPLATE.format(height=height, width=width, inner=inner, outer=outer).encode())
    return path


def write_cfl(path, array):
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))} \n# Command\nfft 3 a b\n")
    path.write_bytes(array.astype("<c8").tobytes("F"))
    return path


def write_mat73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = np.rec.fromarrays([array.real.T, array.imag.T], names="real,imag")
            file[name].attrs["MATLAB_class"] = np.bytes_("single" if array.dtype == np.complex64 else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


def _convert_to_matlab_layout(kspace):
    array = kspace.transpose(2, 3, 1, 0)
    while array.shape[-1] == 1:
        array = array[..., 0]
    return array


def _convert_to_bart_layout(kspace):
    return np.expand_dims(kspace.transpose(2, 3, 1, 0), (2, *range(4, 13), 14, 15))


PYTHON_AXES, MATLAB_AXES = "slices,coils,height,width", "height,width,coils,slices"
# By file name: how to write k-space there, and the axes to read it with.
WRITERS = {
    "fastmri.h5": (write_scan, ""),
    "ismrmrd.mrd": (lambda path, k: write_records(path, make_readouts(k), *k.shape[2:]), ""),
    "bart.cfl": (lambda path, k: write_cfl(path, _convert_to_bart_layout(k)), ""),
    "plain.npy": (np.save, PYTHON_AXES),
    "fortran.npy": (lambda path, k: np.save(path, k.T.astype(">c16")), "width,height,coils,slices"),
    "zipped.npz": (lambda path, k: np.savez_compressed(path, raw=k, mask=np.ones((4, 4)), note="text"), PYTHON_AXES),
    "v5.mat": (lambda path, k: scipy.io.savemat(path, {"te": 3.0, "k": _convert_to_matlab_layout(k)}), MATLAB_AXES),
    "v7.mat": (
        lambda path, k: scipy.io.savemat(path, {"kspace": _convert_to_matlab_layout(k)}, do_compression=True),
        MATLAB_AXES,
    ),
    "v73.mat": (
        lambda path, k: write_mat73(path, data=_convert_to_matlab_layout(k).astype(np.complex128)),
        MATLAB_AXES,
    ),
}


def write_in_format(directory, name, kspace, stem=None):
    """The new file, and the axes to read it with."""
    write, axes = WRITERS[name]
    path = (directory / name).with_stem(stem) if stem else directory / name
    directory.mkdir(parents=True, exist_ok=True)
    write(path, kspace)
    return path, axes


def format_space(name, matrix, fov):
    sizes, millimetres = ("".join(map("<{0}>{1}</{0}>".format, "xyz", values)) for values in (matrix, fov))
    return f"<{name}><matrixSize>{sizes}</matrixSize><fieldOfView_mm>{millimetres}</fieldOfView_mm></{name}>"


def write_encoded_records(path, records, encoded, recon, inner="", outer=""):
    """`encoded` and `recon` are each (matrix, field of view)."""
    spaces = format_space("encodedSpace", *encoded) + format_space("reconSpace", *recon)
    with ismrmrd.Dataset(write_records(path, records, 0, 0)) as file:
        file.write_xml_header(f"<ismrmrdHeader>{outer}<encoding>{spaces}{inner}</encoding></ismrmrdHeader>".encode())
    return path


def assert_same_scan(actual, expected):
    assert actual.kspace.dtype == np.complex64
    for field in ("kspace", "target_size", "acquired", "is_fully_sampled", "masks", "spacing", "imputed"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), field, strict=True)


SIEMENS_FLAGS = {19: "NOISEADJSCAN", 20: "PATREFSCAN", 21: "PATREFANDIMASCAN", 22: "REFLECT"}


def write_siemens(path, records, centre_line, settings, centre_partition=0):
    """A VB-line file of ISMRMRD `records`, with the protocol entries `settings`."""
    protocol = "".join(f"{name} = {value}\n" for name, value in settings.items())
    sections = {"Config": "", "MeasYaps": f"### ASCCONV BEGIN ###\n{protocol}### ASCCONV END ###\n"}
    header = b"".join(name.encode() + struct.pack("<xI", len(text)) + text.encode() for name, text in sections.items())
    content = [struct.pack("<II", 2**14, len(sections)) + header.ljust(2**14 - 8, b"\0")]
    for record in records:
        mdh = mdh_def.VB17_header(SamplesInScan=record.number_of_samples, UsedChannels=record.active_channels)
        mdh.CenterCol, mdh.CenterLin = record.center_sample, centre_line
        mdh.CenterPar, mdh.Counter.Par = centre_partition, record.idx.kspace_encode_step_2
        mdh.Counter.Lin, mdh.Counter.Sli = record.idx.kspace_encode_step_1, record.idx.slice
        mdh.SliceData.SlicePos.Tra, mdh.SliceData.Quaternion[0] = record.position[2], 1
        for flag in filter(record.is_flag_set, SIEMENS_FLAGS):
            mdh_def.add_flag(mdh, SIEMENS_FLAGS[flag])
        content += [bytes(mdh) + values.tobytes() for values in record.data]
    path.write_bytes(b"".join(content) + bytes(mdh_def.VB17_header(EvalInfoMask=1)) + bytes(256))
    return path
