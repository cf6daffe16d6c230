import numpy as np
import pytest
import tifffile

from rcgan_jax.errors import InputError
from rcgan_jax.io.images import read_image

IMAGE = np.random.default_rng(0).integers(0, 256, (5, 6, 3)) / 255


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_a_min_is_white_tiff_is_inverted(tmp_path, dtype, white, byteorder):
    pixels = (white * (1 - IMAGE[..., 0]) + 1e-6).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="miniswhite", byteorder=byteorder)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif").normalise_pixels(), IMAGE[..., :1], atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"planarconfig": "separate"}, {"bigtiff": True}, {"byteorder": ">"}])
def test_a_float_rgb_tiff_is_read_unless_it_is_truncated(tmp_path, options):
    path, pixels = tmp_path / "a.tif", np.moveaxis(IMAGE, -1, 0) if "planarconfig" in options else IMAGE
    tifffile.imwrite(path, pixels.astype("f4"), photometric="rgb", **options)
    np.testing.assert_allclose(read_image(path).normalise_pixels(), IMAGE, atol=1e-6)
    for length in (10, 20, 150, -100):
        with pytest.raises(InputError, match="is damaged|is not an image"):
            read_image(path.read_bytes()[:length], "a.tif")
