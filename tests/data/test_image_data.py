"""Directories, arrays and TFDS datasets as training data."""

import gzip
import io
import socket

import jax
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import rcgan_jax
from rcgan_jax.data import pipeline
from rcgan_jax.data.problem import TestRequest as Request
from rcgan_jax.data.splits import split_images
from rcgan_jax.errors import InputError
from rcgan_jax.methods import build_method
from rcgan_jax.problems import build_problem
from rcgan_jax.runtime.mesh import DataParallelMesh

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), np.uint8)


def prepare_problem(path, name="inpainting_tiny", **settings):
    overrides = {"data.path": str(path), "data.size": 8} | {k.replace("__", "."): v for k, v in settings.items()}
    problem = build_problem(rcgan_jax.get_config(name, overrides))
    return problem, problem.prepare_data()


def load_split_images(path, **settings):
    """The training, validation and test images, in 8 bits."""
    problem, splits = prepare_problem(path, **settings)
    training = [problem.training_example(i, np.random.default_rng(0)) for i in range(problem.training_size())]
    (test,) = problem.load_test_sets(Request(splits))[1]
    return [
        np.rint(255 * pipeline.stack_examples(list(part)).x).astype("u1")
        for part in (training, problem.validation_set(), test)
    ]


def sort_image_bytes(*stacks):
    return sorted(image.tobytes() for stack in stacks for image in stack)


def test_the_split_is_the_papers_and_ignores_order():
    names = [f"{index:05}.png" for index in range(30_000)]
    splits, reverse = (split_images("", keys, {"train": range(30_000)}) for keys in (names, names[::-1]))
    assert {split: len(indices) for split, indices in splits.items()} == {
        "train": 27_000,
        "validation": 2000,
        "test": 1000,
    }
    assert splits == {split: [29_999 - i for i in indices] for split, indices in reverse.items()}


@pytest.mark.parametrize(
    "transform",
    [
        lambda a: a[::-1],
        lambda a: a / 255,
        lambda a: a.astype("f4"),
        lambda a: a / 127.5 - 1,
        lambda a: (16 * a.astype(int)).astype(">u2"),
        lambda a: a.transpose(0, 3, 1, 2),
    ],
)
def test_arrays_in_any_order_type_and_layout_give_the_same_images(transform, tmp_path):
    np.save(tmp_path / "a.npy", transform(IMAGES))
    parts = load_split_images(tmp_path / "a.npy")
    assert [len(part) for part in parts] == [27, 2, 1] and sort_image_bytes(*parts) == sort_image_bytes(IMAGES)


def test_shuffled_and_repeated_rows_do_not_change_or_leak_the_split(tmp_path):
    np.save(tmp_path / "a.npy", IMAGES)
    np.savez(tmp_path / "b.npz", np.concatenate([IMAGES[::-1], IMAGES]))
    for original, repeated in zip(
        load_split_images(tmp_path / "a.npy"), load_split_images(tmp_path / "b.npz"), strict=True
    ):
        np.testing.assert_array_equal(original.repeat(2, axis=0), repeated)


def test_a_directory_with_unrelated_files_mixed_sizes_and_predefined_splits(tmp_path):
    greys = {"train/cats/a.PNG": 10, "train/b.Tiff": 20, "loose.bmp": 30, "val/c.png": 40, "test/d.png": 50}
    for index, (name, grey) in enumerate(greys.items()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB" if index % 2 else "L", (4 + 9 * index, 12 + 9 * index), "white")
        image.paste(f"rgb({grey},{grey},{grey})", (0, 4, image.width, image.height - 4))  # its central square
        image.save(tmp_path / name)
    for unrelated_name in ("notes.txt", "train/._b.png", ".DS_Store"):
        (tmp_path / unrelated_name).write_text("stray")
    parts = load_split_images(tmp_path)
    assert parts[0].shape == (3, 8, 8, 1)
    assert [set(np.unique(part)) for part in parts] == [{10, 20, 30}, {40}, {50}]


def test_a_changed_file_is_prepared_again_and_changed_splits_are_noticed(tmp_path):
    for index, image in enumerate(IMAGES[:4]):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    problem, splits = prepare_problem(tmp_path)
    Image.fromarray(IMAGES[4]).save(tmp_path / "0.png")
    assert sort_image_bytes(*load_split_images(tmp_path)) == sort_image_bytes(IMAGES[1:5])
    (tmp_path / "0.png").rename(tmp_path / "new.png")
    with pytest.raises(InputError, match="other images than in training"):
        problem.load_test_sets(Request(splits))


def test_mnists_files_keep_their_test_split(tmp_path):
    for name, images in (("train", IMAGES[:20, ..., 0]), ("t10k", IMAGES[20:, ..., 0])):
        content = np.array([0x803, *images.shape], ">i4").tobytes() + images.tobytes()
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    training, validation, test = load_split_images(tmp_path)
    assert sort_image_bytes(training, validation) == sort_image_bytes(IMAGES[:20, ..., 0]) and sort_image_bytes(
        test
    ) == sort_image_bytes(IMAGES[20:, ..., 0])


def test_patches_keep_the_scale_and_noise_switches_consistency_off(tmp_path):
    np.save(tmp_path / "ramps.npy", np.arange(40, dtype="u1") + np.arange(5, dtype="u1")[:, None, None].repeat(24, 1))
    assert prepare_problem(tmp_path / "ramps.npy", "super_resolution")[0].config.data_consistency is True
    problem, _ = prepare_problem(tmp_path / "ramps.npy", "super_resolution", data__noise=0.1, operator__factor=2)
    assert problem.config.data_consistency is False
    batch = pipeline.stack_examples([problem.training_example(i, np.random.default_rng(i)) for i in range(60)])
    np.testing.assert_allclose(np.abs(np.diff(batch.x, axis=2)), 1 / 255, atol=1e-6)
    assert np.std(batch.compute_measurement() - batch.op.apply(batch.x)) == pytest.approx(0.1, rel=0.1)


def test_random_masks_are_shown_to_the_generator_and_calibrated_apart(tmp_path):
    np.save(tmp_path / "a.npy", IMAGES)
    problem, _ = prepare_problem(tmp_path / "a.npy", mask__patterns="centre,strokes")
    assert problem.config.generator.sees_mask and problem.groups == ("centre", "strokes") and problem.operator is None
    batch = pipeline.stack_examples([problem.training_example(0, np.random.default_rng(i)) for i in range(20)])
    assert [len(np.unique(batch.op.mask[batch.group == group], axis=0)) > 1 for group in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (IMAGES[:2], "too few"),
        (np.full((9, 8, 8), np.nan), "not finite"),
        (np.zeros((9, 8, 8), complex), "not real images"),
        (np.array([{}]), "not a plain array"),
    ],
)
def test_unusable_arrays_are_refused(array, cause, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=f"a.npy: .*{cause}"):
        prepare_problem(tmp_path / "a.npy")


class LocalImages(tfds.core.GeneratorBasedBuilder):
    """Laid out as CelebA-HQ is."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ("8", "reshuffled")]

    def _info(self):
        features = {"image": tfds.features.Image(shape=(8, 8, 3)), "image/filename": tfds.features.Text()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for index, image in enumerate(IMAGES):
            Image.fromarray(image).save(file := io.BytesIO(), "png")
            yield f"{self.builder_config.name}{index}", {"image": file.getvalue(), "image/filename": f"{index}.png"}


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))


def test_a_tfds_data_set_is_built_read_and_split_by_name(tmp_path, offline):
    parts, others = (
        load_split_images(f"tfds:local_images/{name}", data__tfds_dir=str(tmp_path)) for name in ("8", "reshuffled")
    )
    assert list(tmp_path.glob("local_images/8/1.0.0/*.array_record*"))
    assert [len(part) for part in parts] == [27, 2, 1] and sort_image_bytes(*parts) == sort_image_bytes(IMAGES)
    np.testing.assert_array_equal(np.concatenate(parts), np.concatenate(others))
    (tmp_path / "local_images").rename(tmp_path / "without_code")
    assert sort_image_bytes(
        *load_split_images("tfds:without_code/8", data__tfds_dir=str(tmp_path))
    ) == sort_image_bytes(IMAGES)


def test_tfds_errors_name_the_missing_download_or_dataset(tmp_path, offline):
    with pytest.raises(InputError, match=f"manual download. Put data256x256.tar in {tmp_path}/downloads/manual"):
        prepare_problem("tfds:celeb_a_hq/256", data__tfds_dir=str(tmp_path))
    with pytest.raises(InputError, match="no such data set"):
        prepare_problem("tfds:celeb_hq", data__tfds_dir=str(tmp_path))


@pytest.mark.parametrize("name", ["denoising", "super_resolution", "deblurring", "inpainting_tiny+comodgan"])
def test_each_config_gives_a_step_that_traces(name, tmp_path):
    np.save(tmp_path / "a.npy", IMAGES)
    problem, _ = prepare_problem(
        tmp_path / "a.npy", name, data__size=12, generator__widths=(4,), optimizer__name="adam"
    )
    if "head_widths" in problem.config.generator:
        problem.config.generator.update(head_widths=(4,), stages=1)
    method = build_method(
        problem.config, problem.view, problem.groups, problem.operator, DataParallelMesh.from_devices()
    )
    key, batch = jax.random.key(0), problem.get_example_batch()
    _, scalars = jax.eval_shape(method.train_step, jax.eval_shape(method.init_state, key, batch), key, batch)
    assert set(scalars) == set(method.scalar_names)


def test_a_truncated_image_cache_is_rebuilt(tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    expected = load_split_images(tmp_path / "images.npy", data__cache_dir=str(tmp_path))
    for path in tmp_path.glob("*/squares"):
        path.write_bytes(path.read_bytes()[: IMAGES[0].size * 2])  # exactly one patch
    actual = load_split_images(tmp_path / "images.npy", data__cache_dir=str(tmp_path))
    np.testing.assert_equal(actual, expected)
