"""Store the outputs of the PyTorch networks in benchmarks/ for seeded weights and inputs.

In a separate environment:
    pip install torch numpy
    PYTHONPATH=benchmarks python tests/answers/make_generators.py
"""

import comodgan_torch
import numpy as np
import official_torch
import torch
from inputs import ANSWERS_DIRECTORY, make_rng


def convert_to_channels_first(images):
    return torch.tensor(images, dtype=torch.float32).movedim(-1, 1)


def seed_parameters(network, prefix):
    """Overwrite the parameters of `network`, and return them in Flax's axis order under the keys `prefix.NAME`."""
    arrays = {}
    for name, parameter in network.named_parameters():
        # The mapping network divides its weights by 100. Per-pixel noise is off, since the frameworks' PRNGs differ.
        scale = 100 if name.startswith("mapping") else 0 if name.startswith("decoder.noise") else 1
        values = np.asarray(scale * make_rng(f"{prefix}.{name}").standard_normal(parameter.shape), np.float32)
        parameter.copy_(torch.from_numpy(values))
        arrays[f"{prefix}.{name}"] = values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
    return arrays


def write_comodgan_outputs():
    widths = {4: 6, 8: 4}
    generator, critic = comodgan_torch.Generator(8, widths, 5, 2).eval(), comodgan_torch.Critic(8, widths).eval()
    parameters = seed_parameters(generator, "generator") | seed_parameters(critic, "critic")
    x, code = np.float32(make_rng("x").rand(2, 8, 8, 3)), np.float32(make_rng("code").randn(2, 5))
    mask = np.pad(np.zeros((4, 4), np.float32), 2, constant_values=1)[..., None]
    images = generator(convert_to_channels_first(mask * (2 * x - 1)), torch.tensor(code)).movedim(1, -1)
    scores = critic(convert_to_channels_first(2 * x - 1), convert_to_channels_first(2 * x[::-1] - 1))
    np.savez_compressed(
        ANSWERS_DIRECTORY / "comodgan.npz", x=x, mask=mask, code=code, images=images, scores=scores, **parameters
    )


def write_official_output():
    """The U-Net of seeded_official.ckpt, without normalisation or data consistency."""
    saved = torch.load(ANSWERS_DIRECTORY / "seeded_official.ckpt", map_location="cpu", weights_only=False)["state_dict"]
    generator = official_torch.UNet(4).eval()
    generator.load_state_dict({name: saved[f"generator.{name}"] for name in generator.state_dict()})
    inputs = np.float32(make_rng("official").randn(1, 16, 16, 18))
    output = generator(convert_to_channels_first(inputs)).movedim(1, -1)
    np.savez_compressed(ANSWERS_DIRECTORY / "official_generator.npz", input=inputs, output=output)


if __name__ == "__main__":
    with torch.no_grad():
        write_comodgan_outputs()
        write_official_output()
