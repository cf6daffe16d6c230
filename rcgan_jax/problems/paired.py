"""The problem of image pairs (x, y) with an unknown forward operator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data.bucket_mirror import fetch_data_path
from rcgan_jax.data.image_dataset import ImageDataset
from rcgan_jax.data.images import ImageProblem
from rcgan_jax.data.lazy import map_lazily
from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.physics import Operator, Unknown

EXPECTED_LAYOUT = "an .npz file with the arrays x and y, or a directory with x.npy and y.npy"


@dataclass(frozen=True, kw_only=True)
class PairedDataset(ImageDataset):
    x: np.ndarray
    y: np.ndarray

    def hash_images(self, indices: Sequence[int]) -> list[str]:
        y_keys = image_arrays.hash_images(self.y)
        return [self.keys[index] + y_keys[index] for index in indices]


def _read_pairs(path: str) -> tuple[np.ndarray, np.ndarray]:
    root = fetch_data_path(path)
    paths = {key: root / f"{key}.npy" if root.is_dir() else root for key in "xy"}
    if not path or root.suffix == ".npy" or not all(file.is_file() for file in paths.values()):
        raise InputError(f"{path or 'data.path'}: must be {EXPECTED_LAYOUT}")
    x, y = (image_arrays.read_image_stack(file, key) for key, file in paths.items())
    if len(x) != len(y) or x.shape[1] % y.shape[1] or x.shape[2] % y.shape[2]:
        raise InputError(f"{path}: x is {x.shape} and y is {y.shape}; expected equal counts and an integer size ratio")
    return x, y


class Paired(ImageProblem):
    """x and y keep their stored size, and each is normalised by its own value range."""

    def make_operator(self) -> Operator:
        x, y = _read_pairs(self.config.data.path)
        return Unknown(np.zeros((x.shape[1] // y.shape[1], x.shape[2] // y.shape[2], x.shape[3]), np.float32))

    @property
    def y_shape(self) -> tuple[int, ...]:
        return self.config.data.y_shape

    @property
    def y_range(self) -> Any:
        return self.config.data.y_range

    def _open_dataset(self, path: str) -> PairedDataset:
        x, y = _read_pairs(path)
        keys, subsets = image_arrays.hash_images(x), [""] * len(x)
        return PairedDataset(path, keys, subsets, lambda i, _: image_arrays.get_stack_image(x, i, path), x=x, y=y)

    def _infer_data_settings(self, source: Any, indices: Sequence[int]) -> None:
        data = self.config.data
        data.range = data.range or image_arrays.infer_value_range(source.x, f"{source.name}: x")
        data.y_range = data.y_range or image_arrays.infer_value_range(source.y, f"{source.name}: y")
        data.update(y_shape=source.y.shape[1:], channels=source.x.shape[-1])

    def _load_records(self, source: Any, indices: Sequence[int]) -> Any:
        data, operator = self.config.data, self.operator
        assert operator is not None
        if source.y.shape[1:] != self.y_shape or source.x.shape[1:] != operator.domain(source.y).shape[1:]:
            raise InputError(f"{source.name}: x is {source.x.shape} and y is {source.y.shape}, unlike the run's pairs")

        def read_pair(index: int) -> list[np.ndarray]:
            x, y = (image_arrays.get_stack_image(stack, index, source.name) for stack in (source.x, source.y))
            return [x.normalise_pixels(data.range), y.normalise_pixels(data.y_range)]

        return map_lazily(read_pair, indices)

    def _make_example(self, record: Any, rng: Generator, flip: bool = False) -> Batch:
        x, y = (image[:, ::-1] if flip else image for image in record)
        return Batch(x, self.operator, y)  # type: ignore[arg-type]
