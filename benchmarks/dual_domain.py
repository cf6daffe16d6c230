"""Time the published dual-domain step and adaptation beside eager PyTorch, on the device at hand."""

import argparse

import jax
import numpy as np
import peer
import torch
from dual_domain_torch import SIDE, Network
from jax_trainer import JaxTrainer
from timing import measure_best_seconds

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.physics import BlockSensing, views
from rcgan_jax.sampling.adaptation import make_adaptive_sampler


def check_same_network(network: Network, op: BlockSensing, sampler: rcgan_jax.Sampler, y: np.ndarray) -> None:
    """Print the difference between the two networks' outputs with the same weights."""
    params = {"rates": np.array([stage.rate.item() for stage in network.stages], np.float32)}
    for index, stage in enumerate(network.stages):
        kernels = {f"kernel_{i}": kernel.permute(2, 3, 1, 0) for i, kernel in enumerate(stage.kernels, 1)}
        params[f"Proximal_{index}"] = {k: a.detach().cpu().numpy() for k, a in (kernels | {"bias": stage.bias}).items()}
    actual = sampler.replace(params=params, data_consistency=False).reconstruct(y[:1], op).ravel()
    expected = network(torch.tensor(y[:1]).flatten(1).to(network.matrix.device)).detach().cpu().numpy().ravel()
    print(f"The two networks' images differ by {np.linalg.norm(actual - expected) / np.linalg.norm(expected):.0e}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64, help="blocks in a training step")
    parser.add_argument("--blocks", type=int, default=8, help="along each side of the image that is adapted to")
    parser.add_argument("--adapt-steps", type=int, default=200)
    args = peer.parse_arguments(parser, repeats=3)
    op, rng = BlockSensing.gaussian(0.25), np.random.default_rng(0)
    y = np.asarray(op.apply(rng.random((args.batch, SIDE, SIDE, 1), np.float32)))
    image_y = np.asarray(op.apply(rng.random((1, args.blocks * SIDE, args.blocks * SIDE, 1), np.float32)))

    config = rcgan_jax.get_config(
        "dual_domain_cs+published", {"optimizer.name": "adam", "optimizer.learning_rate": 1e-4}
    )
    config.data_consistency = False
    trainer = JaxTrainer(config, views.make_plain_view, Batch(None, op, y, group=np.zeros(len(y), int)))
    sampler = make_adaptive_sampler(jax.device_get(trainer.get_sampler()), config, args.adapt_steps)

    network = Network(op.matrix).to(peer.DEVICE)
    check_same_network(network, op, trainer.get_sampler(), y)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    blocks, image = (torch.tensor(a).reshape(-1, len(op.matrix)).to(peer.DEVICE) for a in (y, image_y))
    seconds = {
        "step": (
            peer.time_torch(lambda: network.train_step(optimizer, blocks), args.repeats),
            trainer.time_step(args.repeats),
        ),
        "adaptation": (
            peer.time_torch(lambda: network.adapt_and_estimate(image, args.adapt_steps), args.repeats),
            measure_best_seconds(lambda: sampler.reconstruct(image_y, op), args.repeats),
        ),
    }
    for task, (torch_seconds, jax_seconds) in seconds.items():
        print(
            f"{task}: PyTorch {torch_seconds:.3f} s, rcgan_jax {jax_seconds:.3f} s, {torch_seconds / jax_seconds:.2f}×"
        )


if __name__ == "__main__":
    main()
