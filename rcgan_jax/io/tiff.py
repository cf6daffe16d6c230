"""The TIFF variants that Pillow misreads or rejects: floating-point RGB, and min-is-white of more than 8 bits."""

import io

import numpy as np
from PIL import TiffImagePlugin
from PIL.ExifTags import Base

MIN_IS_WHITE, RGB = 0, 2  # PhotometricInterpretation
FLOATING_POINT = 3  # SampleFormat
SEPARATE_PLANES = 2  # PlanarConfiguration
TiffTags = TiffImagePlugin.ImageFileDirectory_v2


def read_unsupported_tags(encoded: bytes) -> TiffTags | None:
    """Return the tags of the first frame if `encoded` is one of these variants."""
    if len(encoded) < 16 or encoded[:4] not in TiffImagePlugin.PREFIXES:
        return None
    tags, stream = TiffTags(encoded[: 16 if encoded[2] == 43 else 8]), io.BytesIO(encoded)  # 43 marks BigTIFF
    stream.seek(tags.next)
    tags.load(stream)
    photometric = tags.get(Base.PhotometricInterpretation)
    is_float_rgb = photometric == RGB and FLOATING_POINT in tags.get(Base.SampleFormat, ())
    is_inverted = photometric == MIN_IS_WHITE and tags.get(Base.BitsPerSample) in ((16,), (32,), (64,))
    return tags if is_float_rgb or is_inverted else None


def decode_tiff(encoded: bytes, tags: TiffTags) -> np.ndarray:
    """Return pixels (H, W[, channels]) in which larger values are brighter. Floats are taken to span 0 to 1."""
    import imagecodecs

    pixels = imagecodecs.tiff_decode(encoded)
    if tags[Base.PhotometricInterpretation] == MIN_IS_WHITE:
        return 1 - pixels if pixels.dtype.kind == "f" else ~pixels
    return np.moveaxis(pixels, 0, -1) if tags.get(Base.PlanarConfiguration) == SEPARATE_PLANES else pixels
