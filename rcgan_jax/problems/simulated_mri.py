"""MRI on scans that are simulated on the devices, from any magnitude images."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from rcgan_jax.batch import Batch
from rcgan_jax.data.bucket_mirror import fetch_data_path
from rcgan_jax.data.magnitude_images import read_magnitude_images
from rcgan_jax.data.problem import SIMULATION_STREAM, VALIDATION_STREAM, Splits
from rcgan_jax.data.simulation import simulate_batch
from rcgan_jax.data.splits import split_images
from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.problems.mri import MriProblem
from rcgan_jax.runtime.mesh import DataParallelMesh

MIN_SIDE = 16


class SimulatedMri(MriProblem):
    """Trains and validates on simulated scans. `sample` and `evaluate --data` read scan files, as for any MRI run."""

    has_one_training_size = False

    def prepare_data(self) -> Splits:
        data = self.config.data
        if not data.path:
            raise InputError("data.path is not set; pass --config.data.path=DIRECTORY of magnitude images or volumes")
        for shape in data.shapes:
            if len(shape) != 4 or min(shape[:2]) < MIN_SIDE or shape[2] < 1 or shape[3] not in (1, 2):
                raise InputError(
                    f"data.shapes has {shape}; expected (height ≥ {MIN_SIDE}, width ≥ {MIN_SIDE}, coils ≥ 1, "
                    "mask dimensions 1 or 2)"
                )
        images = read_magnitude_images(fetch_data_path(data.path))
        keys = image_arrays.hash_images(images)
        indices = split_images(data.path, keys, {"train": range(len(keys)), "test": ()})
        self.images = {split: images[image_indices] for split, image_indices in indices.items()}
        return {split: [keys[index] for index in image_indices] for split, image_indices in indices.items()}

    def training_size(self) -> int:
        return len(self.images["train"])

    def training_example(self, index: int, rng: Generator) -> Batch:
        """Only the source image, from which `transform_batch` simulates the scan."""
        return Batch(self.images["train"][index], None)  # type: ignore[arg-type]

    def get_example_batch(self) -> Batch:
        return jax.tree.map(lambda leaf: leaf[None], self._validation_examples[0])

    def transform_batch(self, batch: Batch, step: int, layout: DataParallelMesh) -> Batch:
        return self._simulate_batch(batch.x, SIMULATION_STREAM, step, step % len(self.config.data.shapes), layout)

    def _simulate_batch(self, sources: Any, stream: int, step: int, shape_index: int, mesh: DataParallelMesh) -> Batch:
        shape, edges = tuple(self.config.data.shapes[shape_index]), self.mask_distribution.acceleration_edges[1:-1]
        return simulate_batch(sources, (self.config.seed, stream, step), edges, shape, mesh)

    @cached_property
    def _validation_examples(self) -> list[Batch]:
        """Simulated at the first shape and the training batch size, which reuses a compiled program."""
        config, images = self.config, self.images["validation"]
        mesh = DataParallelMesh.from_devices(jax.local_devices())
        batch_size, examples = config.train.batch_size, []
        for start in range(0, config.validation.examples, batch_size):
            sources = images.take(np.arange(start, start + batch_size), axis=0, mode="wrap")
            sources = jax.device_put(sources, mesh.batch_sharding)
            batch = self._simulate_batch(sources, VALIDATION_STREAM, start, 0, mesh)
            leaves, structure = jax.tree.flatten(jax.device_get(batch))
            examples += [jax.tree.unflatten(structure, example) for example in zip(*leaves, strict=True)]
        return examples[: config.validation.examples]

    def validation_set(self) -> Sequence[Batch]:
        return self._validation_examples
