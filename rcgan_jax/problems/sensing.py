"""Problems whose measurement is not an image: compressive sensing, radial MRI and CT, simulated from images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data.image_cache import UINT16_MAX, PatchSpec
from rcgan_jax.data.image_dataset import ImageDataset
from rcgan_jax.data.images import ImageProblem
from rcgan_jax.data.problem import TEST_STREAM
from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.io.images import RasterImage, convert_channels
from rcgan_jax.physics import BlockSensing, Operator, Radon, SingleCoilMRI, masks, views

MAX_PIXELS = 2**22  # of an image that is reconstructed without tiling


class SensingProblem(ImageProblem):
    view = staticmethod(views.make_clipped_view)

    def make_full_image_example(self, image: RasterImage, rng: Generator) -> Batch:
        """Make a test example from the central square of `image`, resized to `data.size`."""
        data = self.config.data
        (patch,) = PatchSpec(data.size, data.channels, data.range, use_crops=False).extract_patches(image)
        return self.make_noisy_example(patch / np.float32(UINT16_MAX), rng)

    def parse_measurements(self, array: np.ndarray) -> np.ndarray | None:
        """`array` with batch and channel axes, if its shape and type are those of one or more measurements."""
        return None

    def _get_sampling_ratio(self) -> float:
        if not 0 < (ratio := self.config.operator.ratio) <= 1:
            raise InputError(f"operator.ratio is {ratio}; it must be above 0 and at most 1")
        return ratio

    def _read_operator_file(self) -> np.ndarray:
        return image_arrays.read_single_image(Path(self.config.operator.file).expanduser()).pixels[..., 0]

    def _reshape_measurements(self, array: np.ndarray) -> np.ndarray | None:
        shapes = [self.y_shape] + [self.y_shape[:2]] * (self.y_shape[2] == 1)
        is_measurement = array.shape in shapes or array.shape[1:] in shapes
        return array.reshape(-1, *self.y_shape) if is_measurement else None


class Compressive(SensingProblem):
    def make_operator(self) -> Operator:
        settings, size = self.config.operator, self.config.data.size
        if settings.side > size:
            raise InputError(f"operator.side is {settings.side}; it must divide data.size, {size}")
        if not settings.file:
            operator = BlockSensing.gaussian(self._get_sampling_ratio(), settings.side, settings.seed)
        else:
            matrix = self._read_operator_file()
            try:
                operator = BlockSensing.of(matrix)
            except InputError as error:
                raise InputError(f"{settings.file}: {error}") from error
        if size % operator.side:
            raise InputError(f"data.size is {size}; it must be a multiple of the blocks' side, {operator.side}")
        return operator

    def make_full_image_example(self, image: RasterImage, rng: Generator) -> Batch:
        """Make a test example at native size, zero-padded at the bottom and right to a multiple of the block side."""
        assert isinstance(self.operator, BlockSensing)
        size = image.pixels.shape[:2]
        check_image_size(image.name, size)
        x = convert_channels(image.normalise_pixels(self.config.data.range), self.config.data.channels, image.name)
        x = np.pad(x, [*((0, -length % self.operator.side) for length in size), (0, 0)])
        return self.make_noisy_example(x, rng).replace(target_size=size, is_padded=True)

    def parse_measurements(self, array: np.ndarray) -> np.ndarray | None:
        is_measurement = array.ndim in (4, 5) and array.shape[-2:] == self.y_shape[-2:] and array.dtype.kind == "f"
        return array.reshape(-1, *array.shape[-4:]) if is_measurement else None

    def _make_test_sets(self, source: ImageDataset, indices: Sequence[int]) -> Iterator[list[Batch]]:
        for example_index, index in enumerate(indices):
            rng = np.random.default_rng([self.config.seed, TEST_STREAM, example_index])
            yield [self.make_full_image_example(source.read_image(index, None), rng)]


class RadialMri(SensingProblem):
    def _open_dataset(self, path: str) -> ImageDataset:
        if any(next(Path(path).glob(pattern), None) for pattern in ("*.h5", "*coil_*/*.h5")):
            raise InputError(f"{path}: holds scans, and this config takes images; use dual_domain_scans, or mri")
        return super()._open_dataset(path)

    def make_operator(self) -> Operator:
        file, size = self.config.operator.file, self.config.data.size
        if not file:
            return SingleCoilMRI(masks.make_radial_mask(size, self._get_sampling_ratio()))
        mask = self._read_operator_file() != 0
        if mask.shape != (size, size):
            raise InputError(f"{file}: is {mask.shape[0]}×{mask.shape[1]}, and data.size is {size}")
        # Of the two layouts, select the one that is densest at the centre.
        centre, shifted = masks.make_central_block(mask.shape, size // 4), np.fft.fftshift(mask)
        if mask[centre].sum() == shifted[centre].sum() and (mask != shifted).any():
            raise InputError(f"{file}: is as dense at its corners as at its centre, so zero frequency could be either")
        return SingleCoilMRI(max((mask, shifted), key=lambda candidate: candidate[centre].sum()))

    def parse_measurements(self, array: np.ndarray) -> np.ndarray | None:
        return self._reshape_measurements(array) if array.dtype.kind == "c" else None


class Tomography(SensingProblem):
    def make_operator(self) -> Operator:
        return Radon.evenly(self.config.data.size, self.config.operator.angles)

    def parse_measurements(self, array: np.ndarray) -> np.ndarray | None:
        """Files hold plain line sums, as scikit-image's `radon` gives them."""
        assert isinstance(self.operator, Radon)
        sinograms = self._reshape_measurements(array) if array.dtype.kind == "f" else None
        return None if sinograms is None else sinograms / self.operator.scale


def check_image_size(name: str, size: tuple[int, ...]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{name}: is {size[0]}×{size[1]}, past the limit of {MAX_PIXELS:,} pixels for this problem")
