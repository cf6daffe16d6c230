"""The XML header of ISMRMRD files, which fastMRI's files carry too."""

import math
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.io.scans.geometry import FOV_TOLERANCE, AxisEncoding

MAX_HEADER_BYTES = 2**24
# What anonymisers write for every patient.
PLACEHOLDER_ID_PATTERN = re.compile(r"[\W_x]*|anon(ym(ous|i[sz]ed)?)?|unknown|none|n/a", re.IGNORECASE)


class IsmrmrdHeader:
    """Real headers break the schema, so fields are looked up one by one, in any namespace."""

    def __init__(self, path: Path, dataset: h5py.Dataset | np.ndarray | None) -> None:
        self.path = path
        if dataset is not None and (dataset.size != 1 or dataset.nbytes > MAX_HEADER_BYTES):
            raise self._make_parse_error(f"it is not one text of at most {MAX_HEADER_BYTES:,} bytes")
        try:
            self.root = ElementTree.fromstring("<none/>" if dataset is None else np.asarray(dataset[()]).item())
        except (ElementTree.ParseError, ValueError, TypeError) as error:
            raise self._make_parse_error(error) from error

    def _make_parse_error(self, cause: object) -> InputError:
        return InputError(f"{self.path}: its ISMRMRD header cannot be read ({cause})")

    def get_text(self, field: str) -> str:
        return (self.root.findtext("/".join(f"{{*}}{tag}" for tag in field.split("/"))) or "").strip()

    def get_patient_id(self) -> str | None:
        patient_id = self.get_text("subjectInformation/patientID")
        return None if PLACEHOLDER_ID_PATTERN.fullmatch(patient_id) else patient_id

    def get_floats(self, parent: str, *names: str) -> list[float]:
        """Numbers under the first encoding. One that is absent is 0."""
        try:
            return [float(self.get_text(f"encoding/{parent}/{name}") or 0) for name in names]
        except ValueError as error:
            raise self._make_parse_error(error) from error

    def get_integers(self, parent: str, *names: str) -> list[int]:
        numbers = self.get_floats(parent, *names)
        if not all(map(math.isfinite, numbers)):
            raise self._make_parse_error(f"{parent} is not finite")
        return list(map(int, numbers))

    def get_encoding(self, axis: str) -> AxisEncoding:
        """The matrix sizes and fields of view along `axis`: x is the readout, y the lines and z the partitions."""
        sizes = [self.get_integers(f"{space}/matrixSize", axis)[0] for space in ("encodedSpace", "reconSpace")]
        fovs = [self.get_floats(f"{space}/fieldOfView_mm", axis)[0] for space in ("encodedSpace", "reconSpace")]
        encoded_fov, recon_fov = (fov if 0 < fov < math.inf else 0 for fov in fovs)
        # Some writers double the readout's matrix for oversampling, but not its field of view.
        if axis == "x" and sizes[0] == 2 * sizes[1] and encoded_fov == recon_fov:
            encoded_fov *= 2
        return AxisEncoding(max(sizes[0], 0), max(sizes[1], 0), encoded_fov, recon_fov)

    def get_limits(self, axis: str) -> list[int]:
        """The first, central and last counter along `axis`, y or z. A centre of 0 is unset."""
        step = {"y": 1, "z": 2}[axis]
        return self.get_integers(f"encodingLimits/kspace_encoding_step_{step}", "minimum", "center", "maximum")

    def get_offset(self, axis: str, size: int) -> int:
        """Return the offset from a counter to its index on a centred grid of `size`."""
        centre = self.get_limits(axis)[1]
        return size // 2 - centre if centre > 0 else 0

    def locate_encoding(self, axis: str, offset: int) -> AxisEncoding:
        """The encoding along `axis`, with the limits on a grid whose indices are the counters plus `offset`."""
        first, centre, last = self.get_limits(axis)
        if min(centre, last) <= 0:
            return self.get_encoding(axis)
        return replace(self.get_encoding(axis), limits=(offset + first, offset + last + 1), centre=offset + centre)

    def has_uniform_fov(self, encoding_index: int) -> bool:
        """Whether an encoding space has the k-space spacing of the first. One that is not described has."""
        encodings = self.root.findall("{*}encoding")
        if encoding_index >= len(encodings):
            return True
        first, other = (
            [
                float(encodings[index].findtext(f"{{*}}encodedSpace/{{*}}fieldOfView_mm/{{*}}{axis}") or 0)
                for axis in "xy"
            ]
            for index in (0, encoding_index)
        )
        return bool(np.allclose(first, other, rtol=FOV_TOLERANCE))
