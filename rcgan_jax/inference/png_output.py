"""An image's samples as PNG files: the first at the requested path, and all of them in a directory."""

import os
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np

from rcgan_jax.errors import InputError
from rcgan_jax.inference.restoration import Restoration
from rcgan_jax.io.images import RasterImage
from rcgan_jax.io.sample_formats import PngFormat, make_png_metadata
from rcgan_jax.runtime import filesystem

PNG_HEADER_BYTES = 33  # PNG's signature and its first chunk
OUTPUT_NAME_PATTERN = re.compile(r"(\d+|mean|std)\.png")


def _get_samples_directory(path: Path) -> Path:
    return path.with_name(f"{path.stem}_samples")


def _list_previous_outputs(path: Path) -> list[Path]:
    return [file for file in _get_samples_directory(path).glob("*") if OUTPUT_NAME_PATTERN.fullmatch(file.name)]


def check_png_output(path: Path, image: RasterImage, image_count: int) -> None:
    if image_count > 1 or image.pixels.dtype not in (np.uint8, np.uint16) or image.channel_count not in (1, 3):
        raise InputError(f"{path}: PNG holds one grey or colour image of 8 or 16 bits; write this to .h5 or .npy")
    if (directory := _get_samples_directory(path)).is_file():
        raise filesystem.make_overwrite_error(directory)
    for file in _list_previous_outputs(path):
        if not (file.is_file() and PngFormat(file, ".png").is_generated_output()):
            raise filesystem.make_overwrite_error(file)


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))


def _encode_png(pixels: np.ndarray, profile: bytes | None, texts: dict[str, str]) -> bytes:
    """Pillow cannot write 16-bit colour, and this encoder writes no metadata chunks, so they are inserted here."""
    options = {"level": 1, "strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.SUB}
    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), **options))
    metadata = _encode_chunk(b"iCCP", b"ICC\0\0" + zlib.compress(profile)) if profile else b""
    for keyword, text in texts.items():
        metadata += _encode_chunk(b"tEXt", f"{keyword}\0{text}".encode("latin-1", "replace"))
    return encoded[:PNG_HEADER_BYTES] + metadata + encoded[PNG_HEADER_BYTES:]


def write_png_samples(path: Path, restoration: Restoration, count: int, attributes: dict[str, str]) -> list[Path]:
    """Write all the files or none. Return `path` and the directory."""
    image, (rows, columns) = restoration.output_image, restoration.region
    names = [f"{index + 1:0{len(str(count))}}" for index in range(count)] + ["mean", "std"] * (count > 1)
    crops = np.empty((len(names), *image.pixels[rows, columns].shape), image.pixels.dtype)
    for tile in restoration.tiles:
        top, left = tile.region[0].start - rows.start, tile.region[1].start - columns.start
        for crop, values in zip(crops, [*tile.samples, *tile.compute_mean_and_std()], strict=False):
            rounded = np.rint(values).clip(*image.get_value_range())
            crop[top : top + len(values), left : left + values.shape[1]] = rounded

    def encode_image(name: str, crop: np.ndarray) -> bytes:
        pixels = np.zeros(image.pixels.shape, crop.dtype) if name == "std" else image.pixels.copy()
        pixels[rows, columns] = crop
        if name != "std" and image.alpha is not None:
            pixels = np.concatenate([pixels, image.alpha], axis=-1)
        return _encode_png(pixels, None if name == "std" else image.icc_profile, make_png_metadata(attributes))

    targets = [_get_samples_directory(path) / f"{name}.png" for name in names] if count > 1 else [path]
    paths = list(dict.fromkeys([path, *targets, *_list_previous_outputs(path)]))
    with filesystem.replace_files(paths) as stage_file, ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for target, encoded in zip(targets, pool.map(encode_image, names, crops), strict=True):
            for file in {target, path} if target == targets[0] else {target}:
                stage_file(file).write_bytes(encoded)
    return [path, _get_samples_directory(path)] if count > 1 else [path]
