"""Checkpoints of the official PyTorch code. tests/answers/make_official.py wrote the files, with Lightning."""

import runpy
import zipfile

import h5py
import jax
import numpy as np
import pytest
from answers.inputs import ANSWERS_DIRECTORY
from helpers import compute_relative_error, run_cli, sample_complex_normal

import rcgan_jax
from rcgan_jax.errors import InputError
from rcgan_jax.exporting.torch_import import GENERATOR_PREFIX, convert_generator, import_torch_checkpoint
from rcgan_jax.io import runs
from rcgan_jax.io.torch_checkpoint import open_torch_file
from rcgan_jax.models import unet
from rcgan_jax.physics import Masking, MulticoilMRI
from rcgan_jax.sampling.sampler import Sampler

CHECKPOINT = ANSWERS_DIRECTORY / "seeded_official.ckpt"
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    out = tmp_path_factory.mktemp("official") / "sampler"
    import_torch_checkpoint(CHECKPOINT, out)
    return out


@pytest.fixture
def tensors():
    with open_torch_file(CHECKPOINT) as saved:
        return {
            n.removeprefix(GENERATOR_PREFIX): t.read_array()
            for n, t in saved["state_dict"].items()
            if n.startswith(GENERATOR_PREFIX)
        }


def write_edited_checkpoint(path, edit):
    """A copy of the checkpoint, with `edit` applied to the bytes of its pickle."""
    with zipfile.ZipFile(CHECKPOINT) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith("data.pkl") else old.read(name))
    return path


@pytest.mark.usefixtures("float32_precision")
def test_the_generator_gives_the_official_codes_output(shared_directory, monkeypatch):
    network, params = convert_generator(
        {
            name.removeprefix(GENERATOR_PREFIX): tensor
            for name, tensor in runpy.run_path(str(shared_directory / "checks/official_generator.py"))[
                "state_dict"
            ]().items()
        }
    )
    reference = {
        name: np.moveaxis(a, 1, -1) for name, a in np.load(shared_directory / "checks/official_generator.npz").items()
    }
    y, latent = np.split(reference["input"], [16], axis=-1)
    monkeypatch.setattr(unet, "sample_normal", lambda keys, shape: latent)
    output = jax.jit(network.apply)({"params": params}, y, Masking(np.ones_like(y)), KEY[None])
    np.testing.assert_allclose(output, reference["output"], rtol=0, atol=1e-4)


@pytest.mark.usefixtures("float32_precision")
def test_the_converted_generator_gives_the_pytorch_renditions_output(tensors, monkeypatch):
    """tests/answers/make_generators.py stored the input and output."""
    network, params = convert_generator(tensors)
    stored = np.load(ANSWERS_DIRECTORY / "official_generator.npz")
    y, latent = np.split(stored["input"], [16], axis=-1)
    monkeypatch.setattr(unet, "sample_normal", lambda keys, shape: latent)
    output = jax.jit(network.apply)({"params": params}, y, Masking(np.ones_like(y)), KEY[None])
    assert compute_relative_error(output, stored["output"]) < 1e-5


@pytest.mark.usefixtures("float32_precision")
def test_samples_are_pytorchs_in_any_unit(imported, monkeypatch):
    reference = np.load(ANSWERS_DIRECTORY / "official_samples.npz")
    monkeypatch.setattr(unet, "sample_normal", lambda keys, shape: reference["code"])
    sampler, op = rcgan_jax.load(imported), MulticoilMRI(reference["mask"])
    for unit in (1, 1e-20):
        samples = sampler.sample(KEY, unit * reference["y"], op, num_samples=1)
        # Rounding gives a tenth of this, and dividing by n rather than n − 1 gives more.
        assert compute_relative_error(samples[:, 0], unit * reference["sample"]) < 1e-5
    assert not sampler.sample(KEY, 0 * reference["y"], op, num_samples=1).any()


def test_more_coils_are_compressed_as_by_numpys_svd_up_to_sign(imported):
    y = (sample_complex_normal(0, 1, 16, 16, 12) * 0.8 ** np.arange(12)) @ np.linalg.qr(
        sample_complex_normal(1, 12, 12)
    )[0]
    y = y.astype(np.complex64)
    expected = y[0].reshape(-1, 12) @ np.linalg.svd(y[0].reshape(-1, 12), full_matrices=False).Vh[:8].conj().T
    basis = jax.jit(rcgan_jax.load(imported).generator.compute_basis)(y)
    actual = y[0].reshape(-1, 12) @ np.conj(basis[0])
    assert compute_relative_error(actual * np.sign((actual / expected).real), expected) < 1e-4


def test_the_command_keeps_the_checkpoints_settings_and_warns_if_uncalibrated(tmp_path, capsys):
    assert run_cli("import-torch", CHECKPOINT, "--out", tmp_path) == 0
    assert "marked" in capsys.readouterr().err
    arrays, metadata = runs.read_arrays(tmp_path), runs.read_checkpoint_metadata(tmp_path)
    config = runs.read_description(tmp_path).config
    assert metadata.pop("warning") and metadata == {"step": 40, "calibrated": None, "gain_db": None}
    assert (config.data.size, config.data.virtual_coils, config.generator.width) == (32, 8, 4)
    np.testing.assert_allclose(arrays["sd_weights"], [1.25 * 0.798], rtol=1e-3)
    assert rcgan_jax.load(tmp_path).op.mask.shape == (1, 32) and "marked" in capsys.readouterr().err


def test_the_sample_command_opens_it(imported, scan_directory, tmp_path):
    scan = min((scan_directory / "multicoil_holdout").iterdir())
    assert run_cli("sample", imported, scan, "--out", tmp_path / "samples.h5") == 0
    with h5py.File(tmp_path / "samples.h5") as file:
        assert file["samples"].shape == (4, 32, 32, 32) and file["std"][:].max() > 0


def test_fine_tuning_fits_its_weights(imported):
    settings = {"generator.name": "official_unet", "generator.width": 4, "data.size": 32}
    config, op = rcgan_jax.get_config("mri_paper", settings), MulticoilMRI(np.ones((1, 1, 32)))
    generator = Sampler.from_config(config, None, op).generator
    initial_params = jax.eval_shape(generator.init, KEY, sample_complex_normal(0, 1, 32, 32, 8), op, KEY[None])[
        "params"
    ]
    assert jax.tree.map(np.shape, initial_params) == jax.tree.map(np.shape, runs.read_arrays(imported)["params"])


def test_nothing_in_the_file_is_run(tmp_path):
    marker = tmp_path / "ran"
    call = b"cos\nmkdir\n(V" + str(marker).encode() + b"\ntR0"  # calls os.mkdir(trace) and drops the result
    import_torch_checkpoint(
        write_edited_checkpoint(tmp_path / "calls.ckpt", lambda data: data[:2] + call + data[2:]), tmp_path / "out"
    )
    assert not marker.exists()


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.write_text("some text"), "cannot be read"),
        (lambda path: path.write_bytes(CHECKPOINT.read_bytes()[:100_000]), "cannot be read"),
        (lambda path: path.write_bytes((ANSWERS_DIRECTORY / "seeded_lpips.pt").read_bytes()), "has no state_dict"),
        (
            lambda path: write_edited_checkpoint(path, lambda data: data.replace(b"generator.", b"inpainter.")),
            "MRI generator",
        ),
    ],
)
def test_other_files_are_rejected_and_nothing_is_written(write_file, message, tmp_path):
    write_file(tmp_path / "other.ckpt")
    with pytest.raises(InputError, match=f"other.ckpt: .*{message}"):
        import_torch_checkpoint(tmp_path / "other.ckpt", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("attention.weight", np.ones(3), "generator.attention.weight belongs to no layer"),
        ("conv2.1.bias", np.full(16, np.nan), "generator.conv2.1.bias .* not finite"),
        ("conv2.1.weight", np.ones((3, 2, 1, 1)), r"must have shape \(2, 16\), not \(2, 3\)"),
    ],
)
def test_a_changed_architecture_is_rejected(tensors, name, value, message):
    with pytest.raises(ValueError, match=message):
        convert_generator(tensors | {name: value})
