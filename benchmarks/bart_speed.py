"""Time 32 samples of `pretrained:mri` beside one image from BART, on a simulated slice. `bart` must be on the PATH."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from bart_agreement import write_cfl
from jax_trainer import simulate_mri_batch
from timing import measure_best_seconds

import rcgan_jax
from rcgan_jax.cli.process import tune_for_cpu
from rcgan_jax.physics import to_kspace, views

SIZE, REPEATS = 256, 3
BART_COMMANDS = (
    "ecalib kspace maps",
    "pics -S -R W:3:0:0.003 kspace maps image",
    "pics -S -e -i100 -R W:3:0:0.003 kspace maps image",
)


def main() -> None:
    tune_for_cpu()
    batch = simulate_mri_batch(1, SIZE)
    y, sampler = batch.compute_measurement(), rcgan_jax.load("pretrained:mri")
    seconds = measure_best_seconds(partial(sampler.sample, jax.random.key(0), y, batch.op, view=views.rss), REPEATS)
    print(f"32 samples: {seconds:.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        write_cfl(Path(directory, "kspace"), np.asarray(to_kspace(y) * batch.op.mask[..., None])[0, :, :, None])
        for command in BART_COMMANDS:
            run = partial(subprocess.run, ["bart", *command.split()], cwd=directory, check=True, capture_output=True)
            print(f"bart {command}: {measure_best_seconds(run, REPEATS):.2f} s")


if __name__ == "__main__":
    main()
