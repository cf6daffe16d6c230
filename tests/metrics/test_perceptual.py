import importlib.util
import pickle
import shutil
import sys

import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY, make_distorted_images, make_images
from answers.stored import get_weights_directory, load_reference_output

from rcgan_jax.errors import InputError
from rcgan_jax.metrics.perceptual import load_perceptual

FILES = {"lpips": ("lpips", "weights/v0.1/vgg.pth"), "dists": ("DISTS_pytorch", "weights.pt")}

pytestmark = pytest.mark.parametrize("name", FILES)


@pytest.fixture
def seeded_file(name, tmp_path, monkeypatch):
    """The weights file of a stub of the authors' package, which cannot be imported."""
    package, file = FILES[name]
    path = tmp_path / package / file
    path.parent.mkdir(parents=True)
    (tmp_path / package / "__init__.py").write_text("raise RuntimeError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    return shutil.copyfile(ANSWERS_DIRECTORY / f"seeded_{name}.pt", path)


@pytest.fixture
def distance(name, seeded_file, tmp_path_factory):
    return load_perceptual(name, get_weights_directory("vgg16", "seeded", tmp_path_factory))


def assert_matches_reference(distance, name, weights):
    for kind in ["grey", "colour"]:
        np.testing.assert_allclose(
            distance(make_images(kind), make_distorted_images(kind)),
            load_reference_output(name, weights, kind),
            rtol=1e-4,
        )


def test_matches_the_authors_code_with_seeded_weights(name, distance):
    assert_matches_reference(distance, name, "seeded")


def test_matches_the_authors_code_with_their_weights(name, tmp_path_factory):
    if not importlib.util.find_spec(FILES[name][0]):
        pytest.skip(f"needs {FILES[name][0]}")
    assert_matches_reference(
        load_perceptual(name, get_weights_directory("vgg16", "pretrained", tmp_path_factory)), name, "pretrained"
    )


def test_a_list_of_batches_scores_as_each_would_alone(name, distance):
    actual = distance(make_images("grey"), [make_distorted_images("grey"), make_images("grey")])
    np.testing.assert_allclose(
        actual, [load_reference_output(name, "seeded", "grey"), np.zeros(len(actual[1]))], rtol=1e-4, atol=1e-7
    )


def test_identical_images_score_zero_even_when_blank(distance):
    batch = make_images("grey")
    batch[1] = 0
    np.testing.assert_allclose(distance(batch, batch), 0, atol=1e-9)


def test_unusable_images_are_rejected(distance):
    with pytest.raises(InputError, match="one shape"):
        distance(make_images("grey"), make_images("grey")[:1])
    with pytest.raises(InputError, match="at least 16×16"):
        distance(np.zeros((1, 15, 20)), np.zeros((1, 15, 20)))


def test_an_unknown_name_is_rejected(name):
    with pytest.raises(InputError, match="choose from lpips, dists"):
        load_perceptual(name.upper())


def test_a_missing_package_says_what_to_install(name, monkeypatch):
    monkeypatch.setitem(sys.modules, FILES[name][0], None)
    with pytest.raises(InputError, match=f"pip install --no-deps {FILES[name][0]}"):
        load_perceptual(name)


def test_a_truncated_file_is_rejected(name, seeded_file):
    seeded_file.write_bytes(seeded_file.read_bytes()[:-4])
    with pytest.raises(InputError, match="cannot read"):
        load_perceptual(name)


def test_code_in_a_weights_file_does_not_run(name, seeded_file, capsys):
    class Greeting:
        def __reduce__(self):
            return print, ("ran",)

    seeded_file.write_bytes(pickle.dumps(Greeting()))
    with pytest.raises(InputError, match="not written by torch.save"):
        load_perceptual(name)
    assert not capsys.readouterr().out
