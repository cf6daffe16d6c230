"""The output formats of `sample`. Each converts the gathered HDF5 file and writes a creator marker."""

import gzip
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np

from rcgan_jax.io.digests import DIGEST_LENGTH
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.filesystem import CREATOR

ARRAY_NAMES = ("samples", "reconstruction", "std", "samples_complex", "reconstruction_complex")


@dataclass(frozen=True)
class SampleFormat:
    path: Path
    suffix: str

    def list_files(self) -> list[Path]:
        """Every file that `write_samples` may replace."""
        return [self.path]

    def is_generated_output(self) -> bool:
        raise NotImplementedError

    def read_input_digest(self) -> str:
        """The digest of the input that a generated output came from. Outputs of release 0.3.0 have none."""
        raise NotImplementedError

    def write_samples(self, gathered: Path) -> None:
        raise NotImplementedError


class Hdf5Format(SampleFormat):
    def is_generated_output(self) -> bool:
        if not h5py.is_hdf5(self.path):
            return False
        with h5py.File(self.path, "r") as file:
            return file.attrs.get("creator") == CREATOR

    def read_input_digest(self) -> str:
        with h5py.File(self.path, "r") as file:
            return file.attrs.get("input_digest", "")

    def write_samples(self, gathered: Path) -> None:
        with filesystem.replace_atomically(self.path) as temporary:
            gathered.replace(temporary)


class FilePerArrayFormat(SampleFormat):
    """The samples, or else the one estimate, go to the named file, and the other arrays beside it."""

    COMPANION_NAMES: ClassVar[tuple[str, ...]] = ARRAY_NAMES[1:]

    def list_files(self) -> list[Path]:
        stem, suffix = self.path.name[: -len(self.suffix)], self.path.name[-len(self.suffix) :]
        return [self.path, *(self.path.with_name(f"{stem}_{name}{suffix}") for name in self.COMPANION_NAMES)]

    def write_samples(self, gathered: Path) -> None:
        with h5py.File(gathered, "r") as source, filesystem.replace_files(self.list_files()) as stage_file:
            arrays: dict[str, Any] = dict(source)
            if "warnings" in source.attrs:
                arrays["warnings"] = np.array(source.attrs["warnings"].splitlines())
            first_array = arrays.pop("samples" if "samples" in arrays else "reconstruction")
            self.write_array(first_array, source.attrs, stage_file(self.path))
            for name, path in zip(self.COMPANION_NAMES, self.list_files()[1:], strict=True):
                if name in arrays:
                    self.write_array(arrays[name], source.attrs, stage_file(path))

    def write_array(self, array: h5py.Dataset, attributes: Mapping[str, Any], path: Path) -> None:
        raise NotImplementedError


class NpyFormat(FilePerArrayFormat):
    """NPY has no metadata field, so the creator marker follows the data, where readers ignore it."""

    COMPANION_NAMES = (*ARRAY_NAMES[1:], "warnings")
    DIGEST_PREFIX = "input_digest="

    def is_generated_output(self) -> bool:
        return filesystem.has_creator_trailer(self.path)

    def read_input_digest(self) -> str:
        tail = filesystem.read_tail(self.path, len(self.DIGEST_PREFIX) + DIGEST_LENGTH + len(CREATOR))
        return tail.decode("latin-1").removesuffix(CREATOR).partition(self.DIGEST_PREFIX)[2]

    def write_array(self, array: h5py.Dataset, attributes: Mapping[str, Any], path: Path) -> None:
        with path.open("wb") as file:
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(array[index : index + 1].tobytes() for index in range(len(array)))
            file.write((self.DIGEST_PREFIX + attributes["input_digest"] + CREATOR).encode())


class NiftiFormat(FilePerArrayFormat):
    """Axes are (column, row, slice, sample, colour). Without an `affine` attribute, the orientation is unknown."""

    def is_generated_output(self) -> bool:
        import nibabel

        try:
            return nibabel.Nifti1Image.from_filename(self.path).header["descrip"].item() == CREATOR.encode()
        except Exception:  # an unreadable file is not a generated output
            return False

    def read_input_digest(self) -> str:
        import nibabel

        return nibabel.Nifti1Image.from_filename(self.path).header["db_name"].item().decode()

    def write_array(self, array: h5py.Dataset, attributes: Mapping[str, Any], path: Path) -> None:
        import nibabel

        has_sample_axis = array.name.startswith("/samples")
        counts, (rows, columns, *colours) = array.shape[1 : 1 + has_sample_axis], array.shape[1 + has_sample_axis :]
        header = nibabel.Nifti1Header()
        header.set_data_shape((columns, rows, len(array), *(counts or [1] * len(colours)), *colours))
        header["db_name"] = attributes["input_digest"]  # a field that NIfTI leaves unused
        header.set_data_dtype(array.dtype)
        header["descrip"] = CREATOR
        if "warnings" in attributes:
            header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", attributes["warnings"].encode()))
        if (spacing := attributes.get("spacing")) is not None:
            header["pixdim"][1:4] = spacing[::-1]
            header.set_xyzt_units("mm")
        if (affine := attributes.get("affine")) is not None:
            header.set_qform(affine, "scanner")
            header.set_sform(affine, "scanner")

        volumes = (array[:, *i, :, :, *colour] for colour in np.ndindex(*colours) for i in np.ndindex(*counts))
        # Noisy floats barely compress, so the fastest level loses nothing.
        with gzip.open(path, "wb", 1) if self.suffix.endswith(".gz") else path.open("wb") as file:
            header.write_to(file)
            file.writelines(volume.tobytes() for volume in volumes)


def make_png_metadata(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Convert the attributes of an HDF5 output to PNG's standard text keywords."""
    warnings = {"Warning": attributes["warnings"]} if "warnings" in attributes else {}
    return {"Software": CREATOR, "Source": attributes["input_digest"], **warnings}


class PngFormat(SampleFormat):
    """An overview: for each of a few slices, the estimate and, of a posterior, the first samples and the std."""

    MAX_SLICES, MAX_SAMPLES, MAX_SIDE = 8, 4, 1024

    def is_generated_output(self) -> bool:
        from PIL import Image, UnidentifiedImageError

        try:
            with Image.open(self.path) as image:
                return image.info.get("Software") == CREATOR
        except UnidentifiedImageError:
            return False

    def read_input_digest(self) -> str:
        from PIL import Image

        with Image.open(self.path) as image:
            return image.info.get("Source", "")

    def write_samples(self, gathered: Path) -> None:
        from matplotlib.figure import Figure

        with h5py.File(gathered, "r") as source:
            metadata = make_png_metadata(source.attrs)
            slice_count, height, width = source["reconstruction"].shape[:3]
            slice_indices = np.unique(np.linspace(0, slice_count - 1, self.MAX_SLICES).round().astype(int))
            subsampling = (slice(None, None, -(-max(height, width) // self.MAX_SIDE)),) * 2
            estimates = source["reconstruction"][slice_indices, *subsampling]
            columns, stds = {"Reconstruction": estimates}, None
            if "samples" in source:
                samples = source["samples"][slice_indices, : self.MAX_SAMPLES, *subsampling].swapaxes(0, 1)
                columns = {"Average": estimates} | {f"Sample {i + 1}": images for i, images in enumerate(samples)}
                stds = source["std"][slice_indices, *subsampling].reshape(*estimates.shape[:3], -1).mean(axis=-1)
        low, high = min(estimates.min(), 0), estimates.max() or 1
        column_count, row_inches = len(columns) + (stds is not None), 2.4 * np.clip(height / width, 0.4, 2.5)
        figure = Figure((2.4 * column_count + 1, row_inches * len(slice_indices) + 0.4), layout="constrained")
        axes = figure.subplots(len(slice_indices), column_count, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for column, (title, images) in zip(axes.T, columns.items(), strict=False):
            column[0].set_title(title)
            for axis, image in zip(column, images, strict=True):
                axis.imshow(((image - low) / (high - low)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
        for axis, index in zip(axes[:, 0], slice_indices, strict=True):
            axis.set_ylabel(f"Slice {index}" if slice_count > 1 else "")
        if stds is not None:
            for axis, std in zip(axes[:, -1], stds, strict=True):
                std_image = axis.imshow(std, cmap="magma", vmin=0, vmax=stds.max() or 1)
            axes[0, -1].set_title("Standard deviation")
            figure.colorbar(std_image, ax=axes[:, -1], aspect=20 * len(slice_indices))
        with filesystem.replace_atomically(self.path) as temporary:
            figure.savefig(temporary, format="png", dpi=100, metadata=metadata)


FORMATS_BY_SUFFIX: dict[str, type[SampleFormat]] = {
    **dict.fromkeys((".h5", ".hdf5"), Hdf5Format),
    **dict.fromkeys((".nii", ".nii.gz"), NiftiFormat),
    ".npy": NpyFormat,
    ".png": PngFormat,
}
