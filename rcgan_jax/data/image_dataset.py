"""An indexed image dataset and its splits."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rcgan_jax.io.digests import hash_files
from rcgan_jax.io.images import RasterImage, ValueRange

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


@dataclass(frozen=True)
class ImageDataset:
    name: str
    keys: Sequence[str]  # of each image: its file's name, or else a hash of its content
    subset_names: Sequence[str]  # of each image: the subdirectory, file or TFDS split that contains it
    read_image: Callable[[int, int | None], RasterImage]  # (index, minimum side to decode) -> image
    fingerprint: str = ""  # changes when the images do and their keys do not
    value_range: ValueRange | None = None
    files: Sequence[Path] = ()  # of each image, where `keys` are file names

    def hash_images(self, indices: Sequence[int]) -> list[str]:
        """Return a digest of each image at `indices`, which does not depend on its path."""
        if not self.files:
            return [self.keys[index] for index in indices]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(hash_files, ([self.files[index]] for index in indices)))

    def get_predefined_splits(self) -> dict[str, list[int]]:
        """Return the indices of each predefined split, if one is "train". Unassigned images join "train"."""
        splits = [SPLIT_NAMES.get(subset.lower()) for subset in self.subset_names]
        if "train" not in splits:
            return {"train": list(range(len(splits)))}
        return {name: [i for i, split in enumerate(splits) if (split or "train") == name] for name in {*splits} if name}
