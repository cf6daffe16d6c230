import nibabel
import numpy as np
import pytest
from PIL import Image

from rcgan_jax.data.magnitude_images import SLICES_PER_AXIS, read_magnitude_images
from rcgan_jax.errors import InputError


def test_images_stacks_and_volumes_keep_their_aspect_ratio_and_blank_images_are_skipped(tmp_path):
    Image.new("RGB", (40, 20), (10, 20, 30)).save(tmp_path / "a.png")
    np.save(tmp_path / "b.npy", np.stack([np.full((8, 8), 3e-5), np.zeros((8, 8))]))
    # 30 mm by 60 mm in plane. Slices through its 5 mm axis are too coarse to use.
    nibabel.Nifti1Image(np.ones((30, 40, 30), np.float32), np.diag([1, 1.5, 5, 1])).to_filename(tmp_path / "c.nii.gz")
    images = read_magnitude_images(tmp_path)
    assert images.shape == (2 + SLICES_PER_AXIS, 256, 256)
    np.testing.assert_allclose(images.mean(axis=(1, 2)) / 255, [0.5, 1] + [0.5] * SLICES_PER_AXIS, atol=0.01)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", np.ones((8, 8)), "needs at least 2"),
        ("a.npy", np.full((2, 8, 8), np.nan), "a.npy: has values that are not finite"),
        ("a.nii.gz", b"text", "a.nii.gz: is not a readable NIfTI"),
    ],
)
def test_unusable_sources_are_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content) if isinstance(content, bytes) else np.save(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read_magnitude_images(tmp_path)
