"""Time every command end to end, with an empty and with a warm compilation cache, on small and large simulated inputs.

The runs that it trains, for a few steps each, stay in DIRECTORY for functions.py.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from timing import format_cold_and_warm

from rcgan_jax.data.phantoms import write_phantoms
from rcgan_jax.physics.simulation import simulate_kspace, simulate_phantom

SCAN_SHAPES = {"small": (16, 8, 64), "large": (2, 16, 192)}  # slices, coils, side
IMAGE_SHAPES = {"small": (64, 64), "large": (768, 1024)}
SIDES = {"small": 64, "large": 128}  # in training
SHORT_RUN = "--config.train.steps=20 --config.validation.examples=12"
SCAN_FLAGS = "--config.data.path=scans_{size} --config.data.size={side}"
EVALUATION_FLAGS = "--data {size}.h5 --acceleration 3"

# A command with no {size} or {side} has one input. `train` comes first, as the others use its runs.
COMMANDS = {
    "`train`, `mri_tiny`": f"train --config mri_tiny {SHORT_RUN} {SCAN_FLAGS}",
    # An untrained prior would need several times the solver steps of a real one.
    "`train`, `supn_tiny`, 500 steps": f"train --config supn_tiny {SHORT_RUN} {SCAN_FLAGS} --config.train.steps=500",
    "`train`, `inpainting_tiny`": f"train --config inpainting_tiny {SHORT_RUN} --config.data.path=images.npy",
    "`train`, `denoising`": f"train --config denoising {SHORT_RUN} --config.data.path=images.npy",
    "`train`, `dual_domain_tiny`": f"train --config dual_domain_tiny {SHORT_RUN} --config.data.path=images.npy",
    "`sample pretrained:mri`": "sample pretrained:mri {size}.h5 --out out.h5",
    "`sample`, MRI": "sample mri_tiny_small {size}.h5 --out out.h5",
    "`sample`, MRI to NIfTI": "sample mri_tiny_small {size}.h5 --out out.nii.gz",
    "`sample`, SUPN": "sample supn_tiny_small {size}.h5 --out out.h5",
    "`sample`, inpainting": "sample inpainting_tiny_small {size}.png --out out.png",
    "`sample`, denoising": "sample denoising_small {size}.png --out out.png",
    "`sample`, compressive sensing": "sample dual_domain_tiny_small {size}.png --out out.png",
    "`evaluate`": f"evaluate mri_tiny_small {EVALUATION_FLAGS}",
    "`evaluate --perceptual`": f"evaluate mri_tiny_small {EVALUATION_FLAGS} --perceptual",
    "`evaluate --features vgg16`": "evaluate mri_tiny_small --data small.h5 --acceleration 3 --features vgg16",
    "`evaluate`, inpainting": "evaluate inpainting_tiny_small",
    "`compare --quick`": f"compare mri_tiny_small {EVALUATION_FLAGS} --quick --out table",
    "`export`": "export mri_tiny_small --out exported",
    "`export --stablehlo`": "export mri_tiny_small --out exported --stablehlo --shape {side} {side} 8",
    "`import-torch`": "import-torch {size}.ckpt --out imported",
    "`--help`": "--help",
}


def write_inputs(directory: Path) -> None:
    import torch
    from official_torch import UNet

    rng = np.random.default_rng(0)
    np.save(directory / "images.npy", [np.uint8(200 * abs(simulate_phantom(rng, 66)).clip(0, 1)) for _ in range(600)])
    for size, width in (("small", 16), ("large", 128)):
        splits = {"multicoil_train": 4, "multicoil_val": 2}
        write_phantoms(directory / f"scans_{size}", splits, slice_count=8, coil_count=8, size=SIDES[size])
        with h5py.File(directory / f"{size}.h5", "w") as file:
            file["kspace"] = simulate_kspace(rng, *SCAN_SHAPES[size])
        rows, columns = IMAGE_SHAPES[size]
        image = 200 * abs(simulate_phantom(rng, columns))[:rows] + rng.normal(20, 5, (rows, columns))
        Image.fromarray(np.uint8(image.clip(0, 255))).save(directory / f"{size}.png")
        tensors = {f"generator.{name}": tensor for name, tensor in UNet(width).state_dict().items()}
        torch.save({"state_dict": tensors}, directory / f"{size}.ckpt")


def time_command(directory: Path, command: str, size: str) -> str:
    arguments = command.format(size=size, side=SIDES[size]).split()
    run = directory / f"{arguments[2]}_{size}" if arguments[0] == "train" else None
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        arguments += ["--workdir", str(run), f"--config.data.cache_dir={cache}"] if run else []

        def run_command() -> None:
            if run and run.exists():
                shutil.rmtree(run)
            process = subprocess.run(
                [sys.executable, "-m", "rcgan_jax", *arguments],
                env=environment,
                cwd=directory,
                capture_output=True,
                text=True,
            )
            if process.returncode:
                sys.exit(process.stderr)

        return format_cold_and_warm(run_command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the rows to time")
    args = parser.parse_args()
    directory = args.directory.resolve()
    if not (directory / "large.ckpt").exists():
        directory.mkdir(parents=True)  # a new one, so that no earlier file is replaced
        write_inputs(directory)
    print("| Seconds | Small: cold | warm | Large: cold | warm |\n|---|---|---|---|---|")
    for name, command in COMMANDS.items():
        if re.search(args.only, name):
            large = time_command(directory, command, "large") if "{" in command else "|"
            print(f"| {name} | {time_command(directory, command, 'small')} | {large} |", flush=True)


if __name__ == "__main__":
    main()
