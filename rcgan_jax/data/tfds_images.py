"""Any TFDS data set with an image feature, read without TensorFlow."""

import hashlib
import textwrap
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from filelock import FileLock
from tensorflow_datasets.proto import tf_example_pb2

from rcgan_jax.config import TFDS_PREFIX
from rcgan_jax.data.image_dataset import SPLIT_NAMES, ImageDataset
from rcgan_jax.errors import InputError
from rcgan_jax.io.images import RasterImage, read_image

FILE_NAME_FEATURES = ("image/filename", "file_name", "filename")


def open_tfds_dataset(name: str, directory: str) -> ImageDataset:
    label = TFDS_PREFIX + name
    builder = _load_builder(name, label, str(Path(directory).expanduser()) if directory else None)
    features = builder.info.features
    images = [key for key in features if isinstance(features[key], tfds.features.Image)]
    if "image" not in images and len(images) != 1:
        raise InputError(f'{label}: needs one image feature, or one named "image"; it has {", ".join(features)}')
    feature = "image" if "image" in images else images[0]
    key_feature = next((key for key in FILE_NAME_FEATURES if key in features), feature)
    # Read raw bytes, so that `read_image` decodes them as it does files.
    splits = builder.as_data_source(deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    locations = [(split, row) for split, records in splits.items() for row in range(len(records))]

    def read_feature(index: int, key: str) -> bytes:
        split, row = locations[index]
        return tf_example_pb2.Example.FromString(splits[split][row]).features.feature[key].bytes_list.value[0]

    def read_record(index: int, min_side: int | None) -> RasterImage:
        return read_image(read_feature(index, feature), "{} {}[{}]".format(label, *locations[index]), min_side)

    if {SPLIT_NAMES.get(split) for split in splits} >= {*SPLIT_NAMES.values()}:
        keys = [f"{split}/{row}" for split, row in locations]  # all splits exist, so no content hash is needed
    else:
        keys = [hashlib.sha256(read_feature(index, key_feature)).hexdigest()[:16] for index in range(len(locations))]
    fingerprint = f"{builder.data_dir} {builder.info.dataset_size:d}"
    return ImageDataset(label, keys, [split for split, _ in locations], read_record, fingerprint)


def _load_builder(name: str, label: str, directory: str | None) -> Any:
    try:
        builder = tfds.builder(name, data_dir=directory)
    except tfds.core.DatasetNotFoundError as error:
        hint = "".join(f" {line}" for line in str(error).splitlines() if "Did you mean" in line)
        raise InputError(f"{label}: TFDS has no such data set, registered or prepared.{hint}") from None
    except (ValueError, AssertionError, ImportError) as error:
        raise InputError(f"{label}: {error}") from error
    if not builder.is_prepared():
        _prepare_dataset(builder, label)
        builder = tfds.builder(name, data_dir=directory)
    if not builder.info.available_file_formats() & tfds.core.FileFormat.with_random_access():
        raise InputError(
            f"{label}: {builder.data_dir} holds TFRecord files, which cannot be read in random order; "
            "name another directory with --config.data.tfds_dir, and it will be prepared there"
        )
    return builder


def _prepare_dataset(builder: Any, label: str) -> None:
    root = Path(builder.data_dir_root)
    manual_dir = root / "downloads" / "manual"
    archive_name = getattr(builder.builder_config, "file_name", None)  # CelebA-HQ's archive for this size
    instructions = builder.MANUAL_DOWNLOAD_INSTRUCTIONS
    if instructions and not any(manual_dir.glob(archive_name or "*")):
        raise InputError(
            f"{label}: needs a manual download. Put {archive_name or 'its files'} in {manual_dir} (the manual_dir) "
            f"and run this again. TFDS says:\n{textwrap.dedent(instructions).strip()}"
        )
    root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root / f".{builder.name}.lock"):  # one host prepares while the others wait
            settings = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
            builder.download_and_prepare(download_config=settings, file_format="array_record")
    except ImportError as error:
        package = (error.name or "tensorflow").partition(".")[0]
        raise InputError(
            f"{label}: TFDS needs the package {package} to prepare this data set, though not to read it afterwards. "
            "Install it, or unpack the images into a directory and name that as data.path"
        ) from error
    except Exception as error:  # builders raise arbitrary exception types
        raise InputError(f"{label}: TFDS could not prepare it: {error}") from error
