"""Opening the `data.path` of an image problem: a directory, an array file or a TFDS dataset."""

from pathlib import Path

from rcgan_jax.config import TFDS_PREFIX
from rcgan_jax.data.bucket_mirror import fetch_data_path
from rcgan_jax.data.cache_directory import hash_names
from rcgan_jax.data.image_dataset import ImageDataset
from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.io.image_arrays import get_stack_image
from rcgan_jax.io.images import find_images, read_image


def open_image_dataset(path: str, tfds_dir: str) -> ImageDataset:
    if not path:
        raise InputError(f"data.path is not set; pass --config.data.path=DIRECTORY, FILE.npy or {TFDS_PREFIX}NAME")
    if path.startswith(TFDS_PREFIX):
        from rcgan_jax.data.tfds_images import open_tfds_dataset  # TFDS is slow to import

        return open_tfds_dataset(path.removeprefix(TFDS_PREFIX), tfds_dir)
    root = fetch_data_path(path)
    if not root.exists():
        raise InputError(f"{root}: no such file or directory")
    if root.is_file():
        is_array = image_arrays.is_array_file(root)
        return _open_array_files(root, [root]) if is_array else _open_image_files(root.parent, [root])
    # Deduplicate MNIST files that are present both compressed and uncompressed.
    idx = {file.name.removesuffix(".gz"): file for file in sorted(root.glob("[!.]*")) if image_arrays.is_idx_file(file)}
    return _open_array_files(root, list(idx.values())) if idx else _open_image_files(root, find_images(root))


def _open_image_files(root: Path, paths: list[Path]) -> ImageDataset:
    names = [path.relative_to(root) for path in paths]
    keys, subset_names = [name.as_posix() for name in names], [name.parts[0] for name in names]
    digest = hash_names([f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths])
    return ImageDataset(
        str(root), keys, subset_names, lambda i, side: read_image(paths[i], min_side=side), digest, files=paths
    )


def _open_array_files(root: Path, paths: list[Path]) -> ImageDataset:
    stacks = {path: image_arrays.read_image_stack(path) for path in paths}
    rows = [(stack, row, str(path)) for path, stack in stacks.items() for row in range(len(stack))]
    keys = [key for stack in stacks.values() for key in image_arrays.hash_images(stack)]
    subset_names = [path.name.partition("-")[0] for path, stack in stacks.items() for _ in stack]
    first = stacks[paths[0]]
    fingerprint, value_range = f"{first.shape[1:]} {first.dtype}", image_arrays.infer_value_range(first, str(root))
    return ImageDataset(str(root), keys, subset_names, lambda i, _: get_stack_image(*rows[i]), fingerprint, value_range)
