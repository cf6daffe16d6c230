"""Draw an inpainting run's samples for its first test images."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import rcgan_jax
from rcgan_jax.data.pipeline import stack_examples
from rcgan_jax.evaluation.figures import prepare_for_display
from rcgan_jax.problems.loaded_run import load_run

ROW_COUNT, SAMPLE_COUNT = 10, 8


def draw_figure(path: Path, sampler: rcgan_jax.Sampler, batch) -> None:
    y = batch.compute_measurement()
    samples = np.asarray(sampler.sample(jax.random.key(0), y, batch.op))
    columns = {"Truth": batch.x, "Input": y} | {f"Sample {i + 1}": samples[:, i] for i in range(SAMPLE_COUNT)}
    columns |= {"Average": samples.mean(axis=1), "3 × SD": 3 * samples.std(axis=1)}
    figure = Figure((0.8 * len(columns), 0.8 * len(y)), layout="constrained")
    for axis, (title, images) in zip(figure.subplots(1, len(columns)), columns.items(), strict=True):
        axis.imshow(prepare_for_display(np.concatenate(images)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axis.set_title(title, fontsize=9)
        axis.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("figure", type=Path)
    args = parser.parse_args()
    run = load_run(args.run)
    (examples,) = run.load_test_sets(None, None, None)[1]
    draw_figure(args.figure, run.sampler, stack_examples(list(examples[:ROW_COUNT])))


if __name__ == "__main__":
    main()
