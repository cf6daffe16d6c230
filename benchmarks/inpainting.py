"""Time inpainting_paper's training step and sampling beside the official method in PyTorch, on the device at hand."""

import argparse

import numpy as np
import peer
import torch
from comodgan_torch import OfficialTrainer
from jax_trainer import JaxTrainer

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.data import inpainting_masks, pipeline
from rcgan_jax.physics import views
from rcgan_jax.problems.inpainting import make_inpainting_operator


def time_torch(batch: Batch, args: argparse.Namespace) -> dict[str, float]:
    method, arrays = OfficialTrainer(args.size, peer.DEVICE), (2 * batch.x - 1, batch.op.mask[:1])
    x, mask = (torch.tensor(a).movedim(-1, 1).contiguous().to(peer.DEVICE) for a in arrays)
    y = x * mask
    calls = {
        "step": lambda: method.train_step(x, y, mask),
        "sample": lambda: method.draw_samples(y[:1], mask, args.samples),
    }
    return {task: peer.time_torch(calls[task], args.repeats) for task in args.tasks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="image side, a power of two")
    parser.add_argument("--batch", type=int, default=8, help="of the training step")
    parser.add_argument("--samples", type=int, default=32, help="of one image")
    parser.add_argument("--tasks", nargs="+", choices=peer.TASKS, default=peer.TASKS, help="what to time")
    args = peer.parse_arguments(parser)
    images = np.random.default_rng(0).random((args.batch, args.size, args.size, 3), np.float32)
    batch = pipeline.stack_examples(
        [Batch(x, make_inpainting_operator(inpainting_masks.make_centre_mask(args.size))) for x in images]
    )
    torch_seconds = time_torch(batch, args)
    print("PyTorch", torch_seconds, flush=True)
    peer.free_memory()
    config = rcgan_jax.get_config("inpainting_paper", {"data.size": args.size})
    jax_seconds = JaxTrainer(config, views.make_plain_view, batch).time_tasks(args)
    for task in args.tasks:
        speedup = torch_seconds[task] / jax_seconds[task]
        print(f"{task}: PyTorch {torch_seconds[task]:.3f} s, rcgan_jax {jax_seconds[task]:.3f} s, {speedup:.2f}×")


if __name__ == "__main__":
    main()
