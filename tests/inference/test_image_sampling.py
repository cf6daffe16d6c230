"""`train`, `sample` and `evaluate` on images, and the page on custom problems."""

import json
import re
import shlex
from pathlib import Path

import h5py
import imagecodecs
import jax
import numpy as np
import pytest
from helpers import format_flags, run_cli
from PIL import Image, ImageCms

import rcgan_jax
from rcgan_jax.cli.main import main
from rcgan_jax.inference.restoration import inpaint_image, restore_image
from rcgan_jax.io import runs
from rcgan_jax.io.images import RasterImage, read_image
from rcgan_jax.models import Generator
from rcgan_jax.problems import build_problem
from rcgan_jax.sampling.sampler import Sampler

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (30, 8, 8, 3), np.uint8)
PHOTO = RNG.integers(0, 256, (21, 34, 3), np.uint8)
MISSING = np.pad(np.ones((7, 9), bool), ((3, 11), (22, 3)))
SMALL_SETTINGS = {
    "data.size": 8,
    "generator.widths": (4,),
    "generator.mapping_layers": 0,
    "critic.name": "dense",
    "critic.widths": (2,),
    "loss.image_weight": 0.0,
    "loss.edge_weight": 0.0,
    "loss.penalty_every": 1,
    "optimizer.name": "adam",
    "train.steps": 2,
    "train.batch_size": 2,
    "validation.examples": 1,
}


@pytest.fixture(scope="module", autouse=True)
def disabled_optimisations():
    """These programs are tiny and run once or twice, so optimising them would be nearly all the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def write_random_run(directory, name, path, **settings):
    """A run with random weights, which takes no training step to compile."""
    config = rcgan_jax.get_config(name, SMALL_SETTINGS | {"data.path": str(path)} | settings)
    problem = build_problem(config)
    description = runs.RunDescription(config, problem.prepare_data())
    sampler, y = Sampler.from_config(config, None, problem.operator), np.zeros((1, *problem.y_shape), np.float32)
    shapes = jax.eval_shape(sampler.generator.init, jax.random.key(0), y, sampler.op, jax.random.key(0)[None])
    params = jax.tree.map(lambda leaf: RNG.standard_normal(leaf.shape, np.float32) / 20, shapes["params"])
    runs.write_description(directory, description)
    runs.write_sampler(directory, sampler.replace(params=params).export_arrays(), {"calibrated": True})
    return directory


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inpainting")
    np.save(directory / "images.npy", IMAGES)
    return write_random_run(directory / "run", "inpainting_tiny", directory / "images.npy")


@pytest.fixture
def sample(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO).save("photo.png")
    Image.fromarray(MISSING).save("mask.png")
    return lambda source, out, *options: run_cli("sample", run, source, "--out", out, "--num-samples", 3, *options)


def read_datasets(path):
    with h5py.File(path) as file:
        return {name: file[name][:] for name in file}


def test_samples_have_the_images_size_and_units_and_keep_its_known_pixels(sample, capsys):
    assert sample("photo.png", "out.h5", "--mask", "mask.png") == 0
    assert "trained on one fixed mask" in capsys.readouterr().err
    out = read_datasets("out.h5")
    samples = out["samples"][0]
    assert samples.shape == (3, *PHOTO.shape) and (out["mask"][0] == ~MISSING).all()
    assert (samples[:, ~MISSING] == PHOTO[~MISSING]).all() and (samples[0, MISSING] != samples[1, MISSING]).all()
    np.testing.assert_allclose(out["reconstruction"][0], samples.mean(0), atol=1e-3)
    np.testing.assert_allclose(out["std"][0], samples.std(0, ddof=1), atol=1e-3)


def test_inpainting_is_independent_of_missing_pixel_values_and_file_format(sample, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(np.where(MISSING[..., None], 255, PHOTO))).convert("RGBA").save("other.PNG", exif=exif)
    np.save("gaps.npy", np.where(MISSING[..., None], np.nan, PHOTO / 255))
    assert sample("photo.png", "clean.h5", "--mask", "mask.png") == 0
    monkeypatch.setattr("rcgan_jax.inference.restoration.MAX_TILE_ENTRIES", 200)
    for name, white in (("other.PNG", 255), ("gaps.npy", 1)):
        assert sample(name, "out.h5", "--mask", "mask.png") == 0
        np.testing.assert_allclose(
            read_datasets("out.h5")["samples"] / white, read_datasets("clean.h5")["samples"] / 255, atol=1e-4
        )


def test_at_the_training_size_the_command_gives_what_python_does(sample, run):
    np.save("stack.npy", IMAGES[:2])
    assert sample("stack.npy", "out.npy") == 0
    sampler, key = rcgan_jax.load(run), jax.random.fold_in(jax.random.key(0), 1)
    expected = sampler.sample(key, sampler.op.apply(IMAGES[1:2] / np.float32(255)), num_samples=3)
    np.testing.assert_allclose(np.load("out.npy")[1], 255 * expected[0], atol=1e-3)


def test_png_files_keep_the_depth_the_alpha_and_the_profile(sample):
    rgba16 = RNG.integers(0, 2**16, (*MISSING.shape, 4), np.uint16)
    Path("deep.png").write_bytes(imagecodecs.png_encode(rgba16))
    assert sample("deep.png", "out.png", "--mask", "mask.png") == 0
    names = sorted(path.name for path in Path("out_samples").iterdir())
    assert names == ["1.png", "2.png", "3.png", "mean.png", "std.png"]
    first, second = (imagecodecs.imread(name) for name in ("out.png", "out_samples/2.png"))
    assert (
        (first[~MISSING] == rgba16[~MISSING]).all() and (first[MISSING, 3] == 65535).all() and (first != second).any()
    )
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(PHOTO).save("tagged.jpg", icc_profile=profile)
    assert sample("tagged.jpg", "out.png") == 0
    assert read_image(Path("out.png")).icc_profile == profile


def test_a_directory_is_sampled_with_one_mask_per_image(sample):
    for directory in ("in", "masks"):
        Path(directory).mkdir()
    Image.fromarray(PHOTO).save("in/a.bmp")
    Image.fromarray(PHOTO[..., 0].T).save("in/b.TIF")
    Path("in/notes.txt").touch()
    Image.fromarray(MISSING).save("masks/a.png")
    assert sample("in", "out", "--mask", "masks") == 1 and not Path("out").exists()
    Image.fromarray(MISSING.T.repeat(2, 0).repeat(2, 1)).save("masks/b.png")
    assert sample("in", "out", "--mask", "masks", "--format", "png") == 0
    grey = np.asarray(Image.open("out/b.png")).T
    assert (grey[~MISSING] == PHOTO[~MISSING, 0]).all() and (grey[MISSING] != PHOTO[MISSING, 0]).any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("photo.png photo.png", "will not be overwritten"),
        ("photo.png mask.png", "will not be overwritten"),
        ("photo.png mine.png", "mine_samples/1.png: exists"),
        ("photo.png out.h5 --mask square.png", "does not fit photo.png"),
        ("photo.png out.h5 --mask absent.png", "absent.png: no such file"),
        ("absent.png out.h5", "absent.png: no such file"),
        ("stack.npy out.png", "PNG holds one"),
    ],
)
def test_bad_requests_change_nothing(sample, arguments, cause, capsys):
    Image.fromarray(np.eye(9, dtype=bool)).save("square.png")
    np.save("stack.npy", IMAGES[:2])
    Path("mine_samples").mkdir()
    Image.fromarray(PHOTO).save("mine_samples/1.png")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    assert sample(*arguments.split()) == 1 and cause in capsys.readouterr().err
    assert before == {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_run_without_images_is_rejected(tmp_path, capsys):
    assert run_cli("sample", ROOT / "tests/format_1/gaussian", ROOT / "docs/demo.png", "--out", tmp_path / "a.h5") == 1
    assert "has no image files" in capsys.readouterr().err


class Echo(Generator):
    """Returns the pseudo-inverse, so that the right result is known."""

    def encode(self, y, op):
        return op.pseudo_inverse(y)

    def decode(self, context, keys):
        return context


@pytest.mark.parametrize("supports_variable_size", [True, False])
@pytest.mark.parametrize("shape", [(3, 5), (8, 20), (45, 201)])
def test_tiles_cover_an_image_of_any_size(supports_variable_size, shape, monkeypatch):
    monkeypatch.setattr(Echo, "supports_variable_size", supports_variable_size)
    problem = build_problem(rcgan_jax.get_config("super_resolution", {"data.channels": 3}))
    image = RasterImage("", RNG.integers(0, 256, (*shape, 3), np.uint8))
    sampler, expected = Sampler({}, None, Echo(), data_consistency=False), np.kron(image.pixels, np.ones((4, 4, 1)))
    total = np.zeros_like(expected)
    for tile in restore_image(sampler, problem, image, jax.random.key(0), 2).tiles:
        total[tile.region] += tile.samples[1]
    np.testing.assert_allclose(total, expected, atol=1e-3)


def test_inpainted_pixels_are_aligned_with_the_mask():
    class Mirror(Echo):
        def encode(self, y, op):
            return y + (1 - op.mask) * y[:, ::-1]

    problem = build_problem(rcgan_jax.get_config("inpainting_tiny", {"data.channels": 1}))
    ramp, missing = np.tile(np.arange(250, dtype="u1")[:, None], (100, 1, 1)), np.zeros((100, 250), bool)
    missing[10:30, 190:220] = True
    sampler = Sampler({}, None, Mirror(), data_consistency=True)
    (tile,) = inpaint_image(sampler, problem, RasterImage("", ramp), missing, jax.random.key(0), 2).tiles
    np.testing.assert_allclose(tile.samples[0, :, :-5], ramp[10:30, 190:215], atol=0.3)


def test_pairs_train_and_resume_without_an_operator_and_sample_in_the_units_of_x(tmp_path):
    x, y = 1000 + IMAGES[..., 0] / 2, IMAGES[:, ::2, ::2, :2] - 400.0
    np.savez(tmp_path / "pairs.npz", x=x, y=y)
    np.save(tmp_path / "y.npy", y[0])
    config = rcgan_jax.get_config("paired", SMALL_SETTINGS | {"data.path": str(tmp_path / "pairs.npz")})
    for _ in range(2):
        rcgan_jax.train(config, tmp_path / "run", report=False)
    assert run_cli("sample", tmp_path / "run", tmp_path / "y.npy", "--out", tmp_path / "x.h5", "--num-samples", 8) == 0
    samples = read_datasets(tmp_path / "x.h5")["samples"]
    assert samples.shape == (1, 8, 8, 8) and 800 < samples.mean() < 1300 and samples.std(axis=1).all()


@pytest.mark.slow
def test_the_custom_problem_page_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs/own_problem.md").read_text(encoding="utf-8")
    code, shell = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    assert len(code.splitlines()) <= 30
    monkeypatch.chdir(tmp_path)
    Path("colourise.py").write_text(code, encoding="utf-8")
    Path("photos").mkdir()
    for index, image in enumerate(IMAGES[:3]):
        Image.fromarray(image).save(f"photos/{index}.jpg")
    Image.fromarray(PHOTO[..., 0]).save("grey.png")
    train, *others = (shlex.split(line)[1:] for line in shell.splitlines())
    for arguments in (train + format_flags(SMALL_SETTINGS), *others):
        assert main(arguments) == 0
    colour = np.asarray(Image.open("colour.png"))
    unclipped = ((colour > 0) & (colour < 255)).all(axis=-1)
    assert unclipped.mean() > 0.2 and np.ptp(colour, axis=-1).mean() > 1
    np.testing.assert_allclose(colour.mean(axis=-1)[unclipped], PHOTO[unclipped, 0], atol=0.5)
    assert "held-out test split" in json.loads(Path("runs/colour/metrics.json").read_text())["split"]
