"""The base class of image problems: it loads, splits and caches images, and a subclass defines the measurement."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data.cache_directory import hash_names
from rcgan_jax.data.image_cache import UINT16_MAX, PatchSpec, load_cached_patches
from rcgan_jax.data.image_dataset import ImageDataset
from rcgan_jax.data.image_sources import open_image_dataset
from rcgan_jax.data.lazy import map_lazily
from rcgan_jax.data.pipeline import stack_examples
from rcgan_jax.data.problem import TEST_STREAM, VALIDATION_STREAM, Problem, Splits, TestRequest
from rcgan_jax.data.splits import split_images
from rcgan_jax.errors import InputError, get_option
from rcgan_jax.physics import Operator

COLOUR_PROBE_COUNT = 200


class ImageProblem(Problem):
    """Subclass this and write `make_operator`, or `measure` if the operator varies. Black is 0 and white is 1."""

    input_type = "image"
    local = False  # True if the operator is shift-invariant with a small support, which allows tiling
    _prepared_splits: tuple[ImageDataset, dict[str, list[int]]] | None = None

    def __init__(self, config: ConfigDict, operator: Operator | None = None) -> None:
        super().__init__(config)
        if (value_range := config.data.range) and not (len(value_range) == 2 and value_range[0] < value_range[1]):
            raise InputError(f"data.range is {value_range}; it must be (black, white), with black the smaller")
        self.use_crops = get_option("data.fit", config.data.fit, {"resize": False, "crop": True})
        self.operator = self.make_operator() if operator is None else operator
        if config.data_consistency is None:
            config.data_consistency = config.data.noise == 0  # projecting would put the noise into every sample

    def make_operator(self) -> Operator | None:
        """Return the operator shared by all examples, or None if `measure` creates one per example."""
        return None

    def measure(self, x: np.ndarray, rng: Generator) -> Batch:
        """Return the noise-free example, without a batch axis, for an image `x` (size, size, channels)."""
        if self.operator is None:
            raise InputError(f"{type(self).__name__} must define make_operator or measure")
        return Batch(x, self.operator)  # type: ignore[arg-type]

    def prepare_data(self) -> Splits:
        source, indices = self._prepared_splits = self._split_dataset()
        self._infer_data_settings(source, indices["train"])
        self.training_records = self._load_records(source, indices["train"])
        self.validation_records = self._load_records(source, indices["validation"])
        return _fingerprint_splits(source, indices)

    def compute_data_digests(self) -> dict[str, str]:
        if not self._prepared_splits:
            return {}
        source, indices = self._prepared_splits
        return {
            f"the {split} images": hash_names(source.hash_images(indices[split])) for split in ("train", "validation")
        }

    def _open_dataset(self, path: str) -> ImageDataset:
        return open_image_dataset(path, self.config.data.tfds_dir)

    def _split_dataset(self) -> tuple[ImageDataset, dict[str, list[int]]]:
        source = self._open_dataset(self.config.data.path)
        return source, split_images(source.name, source.keys, source.get_predefined_splits())

    def _infer_data_settings(self, source: ImageDataset, indices: Sequence[int]) -> None:
        """Infer `data.range` and `data.channels` where they are unset."""
        data = self.config.data
        data.range = data.range or source.value_range
        if data.channels is None:
            images = (source.read_image(index, data.size) for index in indices[:COLOUR_PROBE_COUNT])
            counts = (1 if im.channel_count == 3 and not im.is_colour else im.channel_count for im in images)
            data.channels = next((count for count in counts if count > 1), 1)

    def _load_records(self, source: ImageDataset, indices: Sequence[int]) -> Any:
        data = self.config.data
        spec = PatchSpec(data.size, data.channels, data.range, self.use_crops, data.get("overlap", PatchSpec.overlap))
        return load_cached_patches(source, indices, spec, data.cache_dir)

    def _make_example(self, record: Any, rng: Generator, flip: bool = False) -> Batch:
        return self.make_noisy_example((record[:, ::-1] if flip else record) / np.float32(UINT16_MAX), rng)

    def make_noisy_example(self, x: np.ndarray, rng: Generator) -> Batch:
        example = self.measure(x, rng)
        if not self.config.data.noise:
            return example
        has_training_size = x.shape[:2] == (self.config.data.size,) * 2
        y = self._measurement_struct if has_training_size else _infer_measurement_shape(example)
        noise = rng.standard_normal((*y.shape[1:], 1 + (y.dtype.kind == "c")), np.float32)
        return example.replace(noise=self.config.data.noise * noise.view(y.dtype)[..., 0])

    @cached_property
    def _measurement_struct(self) -> jax.ShapeDtypeStruct:
        x = np.zeros((self.config.data.size, self.config.data.size, self.config.data.channels), np.float32)
        return _infer_measurement_shape(self.measure(x, np.random.default_rng(0)))

    @property
    def y_shape(self) -> tuple[int, ...]:
        """The shape of one training measurement."""
        return self._measurement_struct.shape[1:]

    @property
    def y_range(self) -> Any:
        """The (black, white) values of a measurement file whose dtype does not define them."""
        return self.config.data.range

    def training_size(self) -> int:
        return len(self.training_records)

    def training_example(self, index: int, rng: Generator) -> Batch:
        return self._make_example(self.training_records[index], rng, self.config.data.flip and rng.random() < 0.5)

    def _make_fixed_examples(self, records: Any, stream: int, limit: int | None = None) -> Sequence[Batch]:
        """Make examples whose measurement depends only on `stream` and the example index."""
        count = min(len(records), limit or len(records))

        def make_example(index: int) -> Batch:
            rng = np.random.default_rng([self.config.seed, stream, index])
            return self._make_example(records[index * len(records) // count], rng)

        return map_lazily(make_example, range(count))

    def validation_set(self) -> Sequence[Batch]:
        return self._make_fixed_examples(self.validation_records, VALIDATION_STREAM, self.config.validation.examples)

    def load_test_sets(self, request: TestRequest) -> tuple[str, Iterable[Sequence[Batch]]]:
        if request.truth_path or request.acceleration or request.axes:
            raise InputError("--truth, --acceleration and --axes are for MRI; name the true images with --data")
        name, source, indices = self._select_test_images(request)
        return name, self._make_test_sets(source, indices)

    def _select_test_images(self, request: TestRequest) -> tuple[str, ImageDataset, Sequence[int]]:
        """Return a label, the dataset and the indices. The label is shared, so it holds no name of the user's."""
        if request.data_path:
            source = self._open_dataset(str(request.data_path))
            test_indices = source.get_predefined_splits().get("test")
            name = "the images given as --data" + ": its test split" * bool(test_indices)
            return name, source, test_indices or range(len(source.keys))
        request.check_training_data(self.config.data.path)
        source, splits = self._split_dataset()
        if _fingerprint_splits(source, splits) != request.splits:
            raise InputError(f"{source.name}: holds other images than in training; name test images with --data")
        return "data.path: held-out test split", source, splits["test"]

    def count_training_overlap(self, request: TestRequest) -> dict[str, int] | None:
        """Count identical images. A run does not list its images, so this needs the training data."""
        try:
            source, splits = self._split_dataset()
        except InputError:
            return None
        if _fingerprint_splits(source, splits) != request.splits:
            return None
        _, test_source, indices = self._select_test_images(request)
        digests = test_source.hash_images(indices)
        known = {split: set(source.hash_images(splits[split])) for split in ("train", "validation")}
        return {split: sum(d in keys for d in digests) for split, keys in known.items()} | {"total": len(digests)}

    def _make_test_sets(self, source: ImageDataset, indices: Sequence[int]) -> Iterable[Sequence[Batch]]:
        return [self._make_fixed_examples(self._load_records(source, indices), TEST_STREAM)]


def _infer_measurement_shape(example: Batch) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(Batch.compute_measurement, stack_examples([example]))


def _fingerprint_splits(source: ImageDataset, splits: dict[str, list[int]]) -> Splits:
    """Summarise each split by its size and hash, which a run stores to detect changes."""
    hashes = {split: hash_names([source.keys[i] for i in indices]) for split, indices in splits.items()}
    return {split: [f"{len(indices)} images, {hashes[split]}"] for split, indices in splits.items()}
