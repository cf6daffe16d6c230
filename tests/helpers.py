"""Small inputs and settings that several test files use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

from rcgan_jax.cli.main import main
from rcgan_jax.io import runs

FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")
SMALL_MRI = {
    "data.size": 32,
    "data.virtual_coils": 4,
    "mask.centre": (0.2, 0.25),
    "mask.acceleration": (2.0, 3.0),
    "mask.ranges": 2,
    "generator.widths": (8,),
    "generator.head_widths": (8,),
    "generator.stages": 1,
    "critic.widths": (4,),
    "optimizer.name": "adam",
    "optimizer.warmup_steps": 5,
    "train.steps": 150,
    "validation.every": 50,
    "validation.examples": 8,
}
SMALL_GAUSSIAN = {
    "data.dimensions": 8,
    "data.examples": (4096, 512, 512),
    "train.batch_size": 16,
    "train.steps": 40,
    "train.log_every": 7,
    "train.checkpoint_every": 10,
    "validation.every": 10,
    "validation.examples": 64,
}
HEADER_TEMPLATE = """<?xml version="1.0" encoding="utf-8"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
<reconSpace><matrixSize><x>{rows}</x><y>{columns}</y></matrixSize></reconSpace>
<encodingLimits><kspace_encoding_step_1><maximum>{last}</maximum><center>{centre}</center>
</kspace_encoding_step_1></encodingLimits></encoding></ismrmrdHeader>"""


def format_flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def sample_complex_normal(seed, *shape):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(np.complex64)


def compute_centred_fft2(x, axes, inverse=False):
    transform = np.fft.ifft2 if inverse else np.fft.fft2
    return np.fft.fftshift(transform(np.fft.ifftshift(x, axes), axes=axes, norm="ortho"), axes)


def make_equispaced_mask(width, spacing=3, acs_width=8):
    columns = np.arange(width)
    return (columns % spacing == 0) | (np.abs(columns - width // 2 + 0.5) < acs_width / 2)


def compute_relative_error(actual, expected):
    actual, expected = (np.asarray(a).astype(np.complex128) for a in (actual, expected))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def write_scan(path, kspace, attributes=None, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(kspace=kspace, **datasets)
        file.attrs.update(attributes or {})
    return path


def run_cli(*arguments):
    return main([str(word) for word in arguments])


def assert_rejected(capsys, status, *causes):
    message = capsys.readouterr().err.splitlines()[-1]
    assert status == 1 and all(cause in message for cause in causes), message


def read_untimed_history(run):
    return [{key: value for key, value in record.items() if key != "seconds"} for record in runs.read_history(run)]


def make_device_environment(count):
    """An environment for a child process, since a process's devices are fixed when it starts."""
    return os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"}


def run_script(name, *arguments, device_count):
    """The JSON that a script beside the tests prints."""
    command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=make_device_environment(device_count), timeout=900))
