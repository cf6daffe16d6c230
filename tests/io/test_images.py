"""Reading image and mask files in common encodings."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from rcgan_jax.data import inpainting_masks
from rcgan_jax.errors import InputError
from rcgan_jax.io import image_arrays
from rcgan_jax.io.images import find_images, read_image

# Four colours, so that a palette holds them exactly.
COLOUR = np.array([[0, 0, 0], [255, 30, 7], [9, 200, 90], [255, 255, 255]], np.uint8)[
    np.random.default_rng(0).integers(0, 4, (6, 10))
]
GREY = COLOUR[..., 1]
PIXELS_16_BIT = np.random.default_rng(0).integers(0, 2**16, (6, 10, 4), np.uint16)
IMAGE_FILES = {
    "palette.png": (Image.fromarray(COLOUR).quantize(4), COLOUR),
    "palette.GIF": (Image.fromarray(COLOUR).quantize(4), COLOUR),
    "rgba.PNG": (Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
    "cmyk.tif": (Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    "rgb.bmp": (Image.fromarray(COLOUR), COLOUR),
    "grey.png": (Image.fromarray(GREY), GREY),
    "grey with alpha.png": (Image.fromarray(GREY).convert("LA"), GREY),
    "bits.png": (Image.fromarray(GREY > 99), 255 * (GREY > 99)),
    "16 bits.png": (Image.fromarray(GREY * np.uint16(257)), GREY),
    "16 bits.tiff": (Image.fromarray((GREY * np.uint16(257)).astype(">u2")), GREY),
    "16 bits.pgm": (Image.fromarray(GREY * np.uint16(257)), GREY),
    "float.tif": (Image.fromarray(GREY / np.float32(255)), GREY),
}


@pytest.mark.parametrize("name", IMAGE_FILES)
def test_every_kind_of_file_gives_the_same_image(name, tmp_path):
    image, expected = IMAGE_FILES[name]
    image.save(tmp_path / name)
    (path,) = find_images(tmp_path)
    np.testing.assert_allclose(read_image(path).normalise_pixels(), np.atleast_3d(expected) / 255, atol=1e-6)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_colour_keeps_all_16_bits(channels):
    image = read_image(bytes(imagecodecs.png_encode(PIXELS_16_BIT[..., :channels].copy())), "deep.png")
    parts = [part for part in (image.pixels, image.alpha) if part is not None]
    np.testing.assert_array_equal(np.concatenate(parts, axis=-1), PIXELS_16_BIT[..., :channels])


def test_a_planar_tiff_of_16_bits(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.moveaxis(PIXELS_16_BIT[..., :3], -1, 0), photometric="rgb", planarconfig="separate"
    )
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, PIXELS_16_BIT[..., :3])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_orientation_is_applied(orientation, suffix, tmp_path):
    path, exif = tmp_path / f"turned{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(COLOUR).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape[0] == (10 if orientation > 4 else 6)
    np.testing.assert_array_equal(read_image(path).pixels, expected)


def test_transparent_pixels_become_white(tmp_path):
    Image.fromarray(np.dstack([COLOUR, np.zeros_like(GREY)])).save(tmp_path / "clear.png")
    assert (read_image(tmp_path / "clear.png").normalise_pixels() == 1).all()


def test_unusable_files_are_named(tmp_path):
    Image.fromarray(np.tile(COLOUR, (9, 9, 1))).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1500])
    (tmp_path / "text.png").write_text("not an image")
    Image.new("1", (12_000, 12_000)).save(tmp_path / "vast.png")
    Image.fromarray(GREY.astype("f4")).save(tmp_path / "units.tif")
    causes = {"cut.jpg": "damaged", "text.png": "not an image", "vast.png": "megapixels", "units.tif": "data.range"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name).normalise_pixels()


@pytest.mark.parametrize(
    ("stored_shape", "expected_shape"),
    [((6, 7), (1, 6, 7, 1)), ((6, 7, 3), (1, 6, 7, 3)), ((5, 6, 7), (5, 6, 7, 1)), ((5, 3, 6, 7), (5, 6, 7, 3))],
)
def test_the_axes_of_arrays(stored_shape, expected_shape, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(stored_shape))
    assert image_arrays.read_image_stack(tmp_path / "a.npy").shape == expected_shape


MISSING_MASK = np.kron(GREY > 99, np.ones((8, 8), bool))
MASKS = {
    "bits.png": Image.fromarray(MISSING_MASK),
    "lossy.jpg": Image.fromarray(MISSING_MASK).convert("RGB"),
    "labels.png": Image.fromarray(MISSING_MASK.astype(np.uint8)),
    "deep.png": Image.fromarray(MISSING_MASK * np.uint16(65535)),
    "painted on a clear layer.png": Image.fromarray(
        np.dstack([np.full((48, 80, 3), 255), 255 * MISSING_MASK]).astype("u1")
    ),
    "booleans.npy": MISSING_MASK,
    "numbers.npy": 255.0 * MISSING_MASK,
}


@pytest.mark.parametrize("name", MASKS)
def test_every_mask_encoding_gives_the_same_mask(name, tmp_path):
    np.save(tmp_path / name, MASKS[name]) if name.endswith(".npy") else MASKS[name].save(tmp_path / name)
    np.testing.assert_array_equal(inpainting_masks.read_missing_mask(tmp_path / name), MISSING_MASK)


@pytest.mark.parametrize(("value", "cause"), [(0, "no pixel"), (255, "every pixel"), (128, "largely grey")])
def test_degenerate_masks_are_rejected(value, cause, tmp_path):
    Image.new("L", (8, 8), value).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        inpainting_masks.read_missing_mask(tmp_path / "mask.png")


def test_the_centre_mask_matches_the_paper():
    assert np.argwhere(inpainting_masks.make_centre_mask(256))[[0, -1]].tolist() == [[64, 64], [191, 191]]


@pytest.mark.parametrize("pattern", [inpainting_masks.sample_box_mask, inpainting_masks.sample_stroke_mask])
@pytest.mark.parametrize("size", [8, 28, 256])
def test_random_masks_vary_and_leave_observed_pixels(pattern, size):
    masks = np.array([pattern(size, np.random.default_rng(seed)) for seed in range(200)])
    fractions = masks.mean(axis=(1, 2))
    assert 0 < fractions.min() < 0.1 < fractions.mean() < fractions.max() < 0.9
    assert masks.any(axis=0).mean() > 0.95
    np.testing.assert_array_equal(pattern(size, np.random.default_rng(3)), masks[3])
