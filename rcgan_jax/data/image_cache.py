"""An on-disk cache of image patches at the training size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import grain
import numpy as np
from filelock import FileLock

from rcgan_jax.data.cache_directory import check_free_space, hash_names, make_cache_directory
from rcgan_jax.data.image_dataset import ImageDataset
from rcgan_jax.errors import InputError
from rcgan_jax.io.images import RasterImage, ValueRange, convert_channels, resize_image
from rcgan_jax.ops.spatial import get_centre_slices
from rcgan_jax.runtime import filesystem
from rcgan_jax.runtime.progress import make_progress_bar

CACHE_VERSION = 1  # increment when `PatchSpec.extract_patches` changes
UINT16_MAX = 2**16 - 1
MAX_AREA_IN_PATCHES = 32  # caps the patch count of a large image
IMAGES_PER_TASK = 16


@dataclass(frozen=True)
class PatchSpec:
    """How an image of any size and type is converted to patches (size, size, channels)."""

    size: int
    channels: int
    value_range: ValueRange | None
    use_crops: bool  # crop at native scale; otherwise resize the central square
    overlap: int = 2  # how many patches cover a pixel, on average

    def extract_patches(self, image: RasterImage) -> np.ndarray:
        """Return uint16 patches (n, size, size, channels)."""
        height, width = image.pixels.shape[:2]
        side = min(height, width, self.size) if self.use_crops else min(height, width)
        corners = [[span.start for span in get_centre_slices((height, width), (side, side))]]
        if self.use_crops and (height, width) != (side, side):
            patch_count = min(self.overlap * height * width // side**2, self.overlap * MAX_AREA_IN_PATCHES)
            limits = (height - side + 1, width - side + 1)
            corners = np.random.default_rng(0).integers(0, limits, (patch_count, 2)).tolist()
        regions = (np.s_[top : top + side, left : left + side] for top, left in corners)
        crops = (image.normalise_pixels(self.value_range, region) for region in regions)
        patches = [resize_image(convert_channels(crop, self.channels, image.name), (self.size,) * 2) for crop in crops]
        return np.rint(np.array(patches).clip(0, 1) * UINT16_MAX).astype(np.uint16)


def load_cached_patches(source: ImageDataset, indices: Sequence[int], spec: PatchSpec, cache_dir: str) -> np.ndarray:
    """Return the memory-mapped patches of the images at `indices`, and write the cache file unless it is intact."""
    if filesystem.is_bucket_path(cache_dir):
        raise InputError(f"data.cache_dir is {cache_dir}; for images it must be a local directory")
    names = [str(CACHE_VERSION), source.fingerprint, repr(spec), *(source.keys[i] for i in indices)]
    directory = make_cache_directory(cache_dir, hash_names(names))
    path, shape = directory / "squares", (spec.size, spec.size, spec.channels)
    with FileLock(directory / "lock"):
        size_path = directory / "byte_count"  # the number of crops is known only after decoding every image
        if not (path.exists() and size_path.exists() and size_path.read_bytes() == b"%d" % path.stat().st_size):
            check_free_space(directory, 2 * len(indices) * math.prod(shape))
            _write_patches(source, indices, spec, path)
            filesystem.write_text(size_path, str(path.stat().st_size))
    return np.asarray(np.memmap(path, np.uint16, "r")).reshape(-1, *shape)


def _write_patches(source: ImageDataset, indices: Sequence[int], spec: PatchSpec, path: Path) -> None:
    side = None if spec.use_crops else 2 * spec.size

    def extract_task_patches(start: int) -> list[np.ndarray]:
        return [spec.extract_patches(source.read_image(i, side)) for i in indices[start : start + IMAGES_PER_TASK]]

    tasks = grain.MapDataset.range(0, len(indices), IMAGES_PER_TASK).map(extract_task_patches)
    bar = make_progress_bar("Preparing", "image", total=len(indices))
    with filesystem.replace_atomically(path) as temporary, temporary.open("wb") as file, bar:
        for task_patches in tasks.to_iter_dataset(grain.ReadOptions(num_threads=8, prefetch_buffer_size=8)):
            file.writelines(task_patches)
            bar.update(len(task_patches))
