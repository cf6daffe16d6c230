"""The output size, voxel size and patient coordinates of a scan."""

import math
from dataclasses import dataclass

import numpy as np

FOV_TOLERANCE = 0.02  # relative: scanners round the encoded matrix, and with it the field of view
POSITION_TOLERANCE = 0.05  # in millimetres
DIRECTION_TOLERANCE = 1e-3
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True)
class AxisEncoding:
    """What a header declares about one axis. Fields of view are in millimetres, and 0 is unknown."""

    encoded_size: int = 0
    recon_size: int = 0
    encoded_fov: float = 0
    recon_fov: float = 0
    limits: tuple[int, int] | None = None  # (start, stop) of the indices that could have been measured
    centre: int | None = None  # the index of zero frequency

    def compute_output_grid(self, size: int) -> tuple[int, float]:
        """Return how many of the `size` pixels span the reconstructed field of view, and their spacing or 0."""
        recon_spacing = self.recon_fov / self.recon_size if self.recon_size else 0
        # Padding k-space keeps the encoded field of view. Cropping or oversampling the image does not.
        spacing = self.encoded_fov / size if self.encoded_size <= size < 2 * self.encoded_size else 0
        if not (spacing and self.recon_fov) or math.isclose(spacing, recon_spacing, rel_tol=FOV_TOLERANCE):
            return min(self.recon_size or size, size), recon_spacing
        return min(max(round(self.recon_fov / spacing), 1), size), spacing


@dataclass(frozen=True)
class SliceStack:
    """Parallel, evenly spaced slices in DICOM's patient coordinates (LPS+, in millimetres), as ISMRMRD uses."""

    position: np.ndarray  # of the first slice's pixel (H // 2, W // 2)
    step: np.ndarray  # from one slice to the next
    row_direction: np.ndarray  # in which the row index increases
    column_direction: np.ndarray

    def compute_affine(
        self, size: tuple[int, ...], target: tuple[int, int], spacing: tuple[float, float]
    ) -> np.ndarray:
        """Map (column, row, slice) of the images of `size`, cropped to `target`, to RAS+ coordinates."""
        steps = np.array([self.row_direction * spacing[0], self.column_direction * spacing[1]])
        offsets = np.array([(full - crop) // 2 - full // 2 for full, crop in zip(size, target, strict=True)])
        affine = np.eye(4)
        affine[:3] = np.column_stack([steps[1], steps[0], self.step, self.position + offsets @ steps])
        return LPS_TO_RAS @ affine


@dataclass(frozen=True)
class Geometry:
    rows: AxisEncoding = AxisEncoding()
    columns: AxisEncoding = AxisEncoding()
    slice_spacing: float = 0
    stack: SliceStack | None = None
    target_size: tuple[int, int] | None = None  # overrides the reconstructed field of view


def has_common_orientation(directions: np.ndarray) -> bool:
    """Whether the slices' `directions` (slices, 3, 3) are the same orthonormal basis."""
    is_orthonormal = np.allclose(directions[0] @ directions[0].T, np.eye(3), atol=10 * DIRECTION_TOLERANCE)
    return bool(is_orthonormal and np.allclose(directions, directions[0], atol=DIRECTION_TOLERANCE))


def sort_slices(positions: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The slice indices in order of position along the normal. A monotonic order, or non-parallel slices, are kept."""
    distances = positions @ directions[0, 2]
    if not has_common_orientation(directions) or (np.diff(distances) <= 0).all():
        return np.arange(len(positions))
    return np.argsort(distances, kind="stable")


def find_slice_stack(positions: np.ndarray, directions: np.ndarray, thickness: float) -> SliceStack | None:
    """The stack of sorted slices, if one affine describes them. `directions` holds those of row, column and slice."""
    step = (positions[-1] - positions[0]) / (len(positions) - 1) if len(positions) > 1 else thickness * directions[0, 2]
    is_even = np.allclose(np.diff(positions, axis=0), step, atol=POSITION_TOLERANCE)
    if has_common_orientation(directions) and is_even and abs(step @ directions[0, 2]) > POSITION_TOLERANCE:
        return SliceStack(positions[0], step, directions[0, 0], directions[0, 1])
    return None
