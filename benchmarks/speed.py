"""Time the training step and sampling beside the official method in PyTorch, on whatever device is there."""

import argparse

import numpy as np
import peer
import torch
from jax_trainer import JaxTrainer, simulate_mri_batch
from official_torch import COIL_COUNT, OfficialTrainer

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.physics import MulticoilMRI, views

IMPLEMENTATIONS = ("shipped", "tuned", "mri_paper", "mri")


def time_torch(name: str, batch: Batch, args: argparse.Namespace) -> dict[str, float]:
    device, x, mask = peer.DEVICE, batch.x, batch.op.mask[0]
    method = OfficialTrainer(args.size, device, tuned=name == "tuned")
    y = np.asarray(MulticoilMRI(mask).apply(x))
    x_channels, y_channels = (
        torch.tensor(np.concatenate([a.real, a.imag], -1)).movedim(-1, 1).contiguous().to(device) for a in (x, y)
    )
    mask_tensor = torch.tensor(mask).to(device)
    calls = {
        "step": lambda: method.train_step(x_channels, y_channels, mask_tensor),
        "sample": lambda: method.draw_samples(y_channels[:1], mask_tensor, args.samples),
    }
    return {task: peer.time_torch(calls[task], args.repeats) for task in args.tasks}


def time_jax(name: str, batch: Batch, args: argparse.Namespace) -> dict[str, float]:
    # A lazy penalty is timed on the step that has it.
    config = rcgan_jax.get_config(name, {"data.size": args.size, "loss.penalty_every": 1})
    return JaxTrainer(config, views.COIL_COMBINATIONS[config.data.combine], batch).time_tasks(args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=384, help="image side, a multiple of 16")
    parser.add_argument("--batch", type=int, default=9, help="of the training step")
    parser.add_argument("--samples", type=int, default=32, help="of one slice")
    parser.add_argument(
        "--contenders", nargs="+", choices=IMPLEMENTATIONS, default=IMPLEMENTATIONS, help="which to time"
    )
    parser.add_argument("--tasks", nargs="+", choices=peer.TASKS, default=peer.TASKS, help="what to time")
    args = peer.parse_arguments(parser)
    batch = simulate_mri_batch(args.batch, args.size, COIL_COUNT)
    results = {}
    for name in args.contenders:
        results[name] = (time_jax if name.startswith("mri") else time_torch)(name, batch, args)
        print(name, {task: round(seconds, 4) for task, seconds in results[name].items()}, flush=True)
        peer.free_memory()
    for index, name in enumerate(args.contenders):
        for other in args.contenders[:index]:
            print(
                f"{name} against {other}:",
                *(f"{task} {results[other][task] / results[name][task]:.2f}×" for task in args.tasks),
            )


if __name__ == "__main__":
    main()
