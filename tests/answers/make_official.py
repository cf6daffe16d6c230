"""Store a narrow, seeded checkpoint in the official layout, and samples from it with the official procedure.

With the official code's Lightning, in a separate environment:
    pip install torch pytorch-lightning==1.9.5 "setuptools<80"
    PYTHONPATH=benchmarks python tests/answers/make_official.py
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytorch_lightning as pl
import torch
from official_torch import COIL_COUNT, Residual, UNet, apply_centred_transform, enforce_data_consistency
from torch import nn

ANSWERS_DIRECTORY = Path(__file__).parent
WIDTH, SIZE = 4, 32


class Module(pl.LightningModule):
    def __init__(self, args, exp_name, num_gpus):
        super().__init__()
        self.generator = UNet(WIDTH).to(memory_format=torch.channels_last)  # so that strides matter
        self.generator.res_layer_1 = nn.Sequential(Residual(2))
        self.generator.down_sample_layers[0].unused = nn.BatchNorm2d(WIDTH)
        self.discriminator = nn.Linear(2, 1)
        for name, parameter in self.generator.named_parameters():
            if parameter.ndim == 1:
                parameter.data += 0.1 * torch.randn_like(parameter)
            elif "conv2" in name:
                parameter.data *= 3
        self.save_hyperparameters()

    def training_step(self, batch, index):
        return self.generator(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.generator.conv2.parameters())

    def on_save_checkpoint(self, checkpoint):
        tensors = checkpoint["state_dict"]
        for name in list(tensors):
            tensors[name.replace(".unused.", ".bn.")] = tensors.pop(name)
        checkpoint.update(beta_std=np.float64(1.25), is_valid=0)


def draw_sample(generator, y, mask, latent):
    """`y` is (batch, coils, H, W). The official code keeps data consistency in the normalised units."""
    parts = torch.view_as_real(y).flatten(1)
    mean, std = (statistic(parts, dim=1)[:, None, None, None] for statistic in (torch.mean, torch.std))
    channels = (torch.cat([y.real, y.imag], dim=1) - mean) / std
    sample = enforce_data_consistency(generator(torch.cat([channels, latent], dim=1)), channels, mask) * std + mean
    return torch.complex(sample[:, :COIL_COUNT], sample[:, COIL_COUNT:])


def main():
    torch.manual_seed(0)
    module = Module(SimpleNamespace(im_size=SIZE, in_chans=2 * COIL_COUNT, out_chans=2 * COIL_COUNT), "seeded", 4)
    trainer = pl.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(module, torch.utils.data.DataLoader(torch.randn(80, 2 * COIL_COUNT + 2, SIZE, SIZE), batch_size=2))
    torch.serialization.register_package(0, lambda storage: "cuda:0", lambda storage, location: None)  # as if on a GPU
    trainer.save_checkpoint(ANSWERS_DIRECTORY / "seeded_official.ckpt")

    mask = (torch.arange(16) % 4 == 0) | (torch.arange(16) == 7)
    x = torch.randn(2, COIL_COUNT, 32, 16, dtype=torch.complex64) + torch.tensor([1 + 0.5j, -2j])[:, None, None, None]
    y = apply_centred_transform(torch.fft.ifft2, mask * apply_centred_transform(torch.fft.fft2, x))
    latent = torch.randn(2, 2, 32, 16)
    with torch.no_grad():
        arrays = {"y": y, "code": latent, "sample": draw_sample(module.generator.eval(), y, mask, latent)}
    np.savez(
        ANSWERS_DIRECTORY / "official_samples.npz", mask=mask, **{name: a.movedim(1, -1) for name, a in arrays.items()}
    )


if __name__ == "__main__":
    main()
