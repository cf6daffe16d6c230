"""Finding, decoding, normalising and resizing image files."""

import io
import logging
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from rcgan_jax.errors import InputError
from rcgan_jax.io import tiff

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif", ".ppm", ".pgm", ".pbm"}
)
MAX_PIXELS = 2**27
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
MAX_OVERSHOOT = 1.0  # in multiples of the value range; admits noise but rejects values in other units
ValueRange = tuple[float, float]


@dataclass(frozen=True)
class RasterImage:
    name: str
    pixels: np.ndarray  # upright, (H, W, channels), in the file's own type
    alpha: np.ndarray | None = None  # (H, W, 1), in the same type
    icc_profile: bytes | None = None

    @property
    def channel_count(self) -> int:
        return self.pixels.shape[-1]

    @property
    def is_colour(self) -> bool:
        return self.channel_count == 3 and bool((self.pixels[..., 1:] != self.pixels[..., :-1]).any())

    def get_value_range(self, configured: ValueRange | None = None) -> ValueRange:
        """Return the (black, white) values. `configured` is ignored for 8-bit images."""
        dtype = self.pixels.dtype
        if configured and dtype != np.uint8 and (dtype != np.uint16 or configured[1] > 1):
            return configured
        return 0, np.iinfo(dtype).max if dtype in (np.uint8, np.uint16) else 1

    def normalise_pixels(
        self,
        value_range: ValueRange | None = None,
        region: tuple[slice, ...] = (),
        background: float = 1.0,
        ignore_mask: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return `region` as float32 (black 0, white 1), composited over `background`, and 0 in `ignore_mask`."""
        black, white = self.get_value_range(value_range)
        image = (self.pixels[region].astype(np.float32) - np.float32(black)) / np.float32(white - black)
        if self.alpha is not None:
            opacity = self.alpha[region] / np.float32(self.get_value_range()[1])
            image = np.where(opacity == 1, image, background + opacity * (image - background))
        if ignore_mask is not None:
            image[ignore_mask] = 0
        if self.pixels.dtype == np.uint8:
            return image
        if not np.isfinite(image).all():
            raise InputError(f"{self.name}: has values that are not finite")
        if image.min() < -MAX_OVERSHOOT or image.max() > 1 + MAX_OVERSHOOT:
            raise InputError(
                f"{self.name}: has values from {self.pixels.min():g} to {self.pixels.max():g}, but black is {black:g} "
                f"and white {white:g}; rescale it, or train with another data.range"
            )
        return image


def convert_channels(image: np.ndarray, channels: int, name: str) -> np.ndarray:
    """Convert grey (..., 1) to RGB, or RGB (..., 3) to grey."""
    channel_count = image.shape[-1]
    if channel_count == channels:
        return image
    if {channel_count, channels} != {1, 3}:
        raise InputError(f"{name}: has {channel_count} channel(s), and the run takes {channels}")
    if channel_count == 1:
        return image.repeat(3, axis=-1)
    # Offsets from green preserve grey values exactly. einsum avoids BLAS thread contention.
    return image[..., 1:2] + np.einsum("...c,c", image - image[..., 1:2], LUMA_WEIGHTS)[..., None]


def resize_image(
    image: np.ndarray, shape: tuple[int, ...], method: int = Image.Resampling.BILINEAR, part: tuple[slice, ...] = ()
) -> np.ndarray:
    """Resize float32 (H, W, channels) to `shape` (H, W) with antialiasing, and return `part` of the result."""
    if image.shape[:2] == shape:
        return image[part]
    rows, columns = part or (slice(0, length) for length in shape)
    size = (columns.stop - columns.start, rows.stop - rows.start)
    left, right = (edge * image.shape[1] / shape[1] for edge in (columns.start, columns.stop))
    top, bottom = (edge * image.shape[0] / shape[0] for edge in (rows.start, rows.stop))
    planes = (Image.fromarray(p).resize(size, method, (left, top, right, bottom)) for p in np.moveaxis(image, -1, 0))
    return np.stack([np.asarray(plane) for plane in planes], axis=-1)


def find_images(directory: Path, pattern: str = "**/*", suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """List the image files in `directory`. Hidden files are skipped, and other skipped files are logged."""
    files = (path.relative_to(directory) for path in sorted(directory.glob(pattern)) if path.is_file())
    visible = [directory / file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.parts)]
    image_paths = [path for path in visible if path.suffix.lower() in suffixes]
    skipped = Counter(path.suffix.lower() or path.name for path in visible if path.suffix.lower() not in suffixes)
    summary = ", ".join(f"{count} {kind}" for kind, count in skipped.most_common(5))
    if not image_paths:
        details = f" (it has {summary})" if skipped else ""
        raise InputError(f"{directory}: holds no image in a format that can be read{details}")
    if skipped:
        logger.info("%s: skipping files that are not readable images: %s.", directory, summary)
    return image_paths


def read_image(file: Path | bytes, name: str = "", min_side: int | None = None) -> RasterImage:
    """Read the first frame of an image file. With `min_side`, a JPEG may be decoded at a reduced resolution."""
    name = name or str(file)
    encoded = file.read_bytes() if isinstance(file, Path) else file
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels, profile, orientation = _decode_image(encoded, min_side)
    except Image.DecompressionBombError:
        raise InputError(f"{name}: has more than {MAX_PIXELS // 10**6} megapixels, which is the limit") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{name}: is not an image in a format that can be read") from None
    except (OSError, SyntaxError, ValueError, RuntimeError) as error:
        raise InputError(f"{name}: is damaged ({error})") from error
    # An EXIF orientation is an optional transposition followed by optional flips.
    row_step, column_step = -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1
    pixels = np.atleast_3d(pixels.swapaxes(0, int(orientation in (5, 6, 7, 8)))[::row_step, ::column_step])
    pixels, alpha = (pixels[..., :-1], pixels[..., -1:]) if pixels.shape[-1] in (2, 4) else (pixels, None)
    return RasterImage(name, pixels, alpha, profile)


def _decode_image(encoded: bytes, min_side: int | None) -> tuple[np.ndarray, bytes | None, int | None]:
    """Return the pixels, the colour profile and the EXIF orientation."""
    if tags := tiff.read_unsupported_tags(encoded):
        if tags.get(ExifTags.Base.ImageWidth, 0) * tags.get(ExifTags.Base.ImageLength, 0) > MAX_PIXELS:
            raise Image.DecompressionBombError
        profile = tags.get(ExifTags.Base.InterColorProfile)
        return tiff.decode_tiff(encoded, tags), profile, tags.get(ExifTags.Base.Orientation)
    with Image.open(io.BytesIO(encoded)) as image:
        if image.format == "HDF5":  # Pillow identifies HDF5 but cannot decode it
            raise Image.UnidentifiedImageError
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if min_side:
            image.draft(None, (min_side, min_side))
        profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
        return _decode_pixels(image, encoded), profile, image.getexif().get(ExifTags.Base.Orientation)


def _decode_pixels(image: Any, encoded: bytes) -> np.ndarray:
    """(H, W[, channels]) of grey or RGB, perhaps with alpha."""
    if image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and _has_16_bits(image):
        import imagecodecs  # Pillow would keep only the upper 8 bits

        if image.format == "PNG":
            return imagecodecs.png_decode(encoded)
        pixels = imagecodecs.tiff_decode(encoded)
        planar = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
        return (np.moveaxis(pixels, 0, -1) if planar else pixels)[..., : len(image.mode)]
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        return np.asarray(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        try:
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        except ImageCms.PyCMSError as error:
            raise ValueError(f"its colour profile: {error}") from error
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _has_16_bits(image: Any) -> bool:
    if image.format == "PNG":
        return ";16" in image.tile[0].args
    return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
