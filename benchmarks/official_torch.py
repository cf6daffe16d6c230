"""The official rcGAN method for MRI, rendered in PyTorch from its description, as the peer of speed.py.

It keeps the official code's ways: batch normalisation in the generator, two-dimensional transforms for data
consistency, a generator pass of its own for the critic's fakes, and a critic call per example in the generator's loss.
"""

import math

import torch
from torch import Tensor, nn

COIL_COUNT, P = 8, 2


def make_conv_block(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.PReLU()]


def make_stage(convolution: nn.Module, normalise: bool = True, **rest: nn.Module) -> nn.ModuleDict:
    normalisation = nn.BatchNorm2d(convolution.out_channels) if normalise else nn.Identity()
    return nn.ModuleDict({"conv_1": convolution, "bn": normalisation, "activation": nn.PReLU(), **rest})


def apply_stage(stage: nn.ModuleDict, h: Tensor) -> Tensor:
    return stage.activation(stage.bn(stage.conv_1(h)))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_1x1 = nn.Conv2d(width, width, 1)
        self.conv_block = nn.Sequential(*make_conv_block(width, width), *make_conv_block(width, width))

    def forward(self, h: Tensor) -> Tensor:
        return self.conv_1x1(h) + self.conv_block(h)


class UNet(nn.Module):
    """Its tensors have the names that they have in an official checkpoint."""

    def __init__(self, base: int = 128) -> None:
        super().__init__()
        widths = [base << level for level in range(4)]
        self.down_sample_layers = nn.ModuleList(
            make_stage(nn.Conv2d(inputs, w, 3, padding=1), w > base, res=Residual(w), conv_3=nn.Conv2d(w, w, 3, 2, 1))
            for inputs, w in zip([2 * COIL_COUNT + 2, *widths[:-1]], widths, strict=True)
        )
        self.conv = nn.Sequential(*make_conv_block(widths[-1], widths[-1]))
        self.up_sample_layers = nn.ModuleList(
            make_stage(
                nn.ConvTranspose2d(w, w, 3, 2, 1, 1),
                layers=nn.Sequential(*make_conv_block(2 * w, outputs), Residual(outputs)),
            )
            for w, outputs in zip(widths[::-1], [*widths[-2::-1], base], strict=True)
        )
        self.conv2 = nn.Sequential(nn.Conv2d(base, base // 2, 1), nn.Conv2d(base // 2, 2 * COIL_COUNT, 1))

    def forward(self, h: Tensor) -> Tensor:
        skips = []
        for down in self.down_sample_layers:
            skips.append(down.res(apply_stage(down, h)))
            h = down.conv_3(skips[-1])
        h = self.conv(h)
        for up in self.up_sample_layers:
            h = up.layers(torch.cat([skips.pop(), apply_stage(up, h)], dim=1))
        return self.conv2(h)


def make_critic(size: int) -> nn.Module:
    layers, inputs = [nn.Conv2d(4 * COIL_COUNT, 32, 3, padding=1), nn.LeakyReLU()], 32
    for width in (64, 128, 256, 512, 512, 512):
        if size >= 8:
            layers.append(nn.AvgPool2d(2))
            size //= 2
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.InstanceNorm2d(width), nn.LeakyReLU(0.2)]
        inputs = width
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512 * size**2, 1))


def apply_centred_transform(transform, x: Tensor) -> Tensor:
    return torch.fft.fftshift(transform(torch.fft.ifftshift(x, (-2, -1)), norm="ortho"), (-2, -1))


def compute_kspace(channels: Tensor) -> Tensor:
    return apply_centred_transform(torch.fft.fft2, torch.complex(*channels.float().chunk(2, dim=1)))


def enforce_data_consistency(raw: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    consistent = apply_centred_transform(torch.fft.ifft2, torch.where(mask, compute_kspace(y), compute_kspace(raw)))
    return torch.cat([consistent.real, consistent.imag], dim=1)


class OfficialTrainer:
    """As shipped: float32 with TF32, eager. Tuned: channels-last, torch.compile, and bfloat16 on a GPU."""

    def __init__(self, size: int, device: str, tuned: bool) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.autocast = torch.autocast(device, torch.bfloat16, enabled=tuned and device == "cuda")
        self.unet, self.eager_critic = (
            net.to(device, memory_format=self.layout) for net in (UNet(), make_critic(size))
        )
        self.critic = self.eager_critic  # the penalty keeps the eager one: torch.compile has no double backward
        self.optimizers = [
            torch.optim.Adam(net.parameters(), 1e-3, (0.0, 0.99), fused=tuned) for net in (self.unet, self.critic)
        ]
        if tuned:
            self.unet, self.critic = torch.compile(self.unet, dynamic=False), torch.compile(self.critic, dynamic=False)

    def _apply_network(self, network: nn.Module, *parts: Tensor) -> Tensor:
        with self.autocast:
            return network(torch.cat(parts, dim=1).contiguous(memory_format=self.layout)).float()

    def generate_sample(self, y: Tensor, mask: Tensor) -> Tensor:
        return enforce_data_consistency(self._apply_network(self.unet, y, torch.randn_like(y[:, :2])), y, mask)

    def _update_network(self, network_index: int, loss: Tensor) -> None:
        optimizer = self.optimizers[network_index]
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()

    def train_step(self, x: Tensor, y: Tensor, mask: Tensor) -> None:
        self.unet.train()
        samples = torch.stack([self.generate_sample(y, mask) for _ in range(P)], dim=1)
        judged = sum(self._apply_network(self.critic, own, y[i].expand_as(own)).mean() for i, own in enumerate(samples))
        sd_weight = math.sqrt(2 / (math.pi * P * (P + 1)))
        self._update_network(0, (x - samples.mean(1)).abs().mean() - sd_weight * samples.std(1).mean() - 1e-5 * judged)

        with torch.no_grad():
            fake = self.generate_sample(y, mask)
        mixed = torch.lerp(fake, x, torch.rand_like(x[:, :1, :1, :1])).requires_grad_()
        (slope,) = torch.autograd.grad(self._apply_network(self.eager_critic, mixed, y).sum(), mixed, create_graph=True)
        real = self._apply_network(self.critic, x, y)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        self._update_network(
            1,
            self._apply_network(self.critic, fake, y).mean() - real.mean() + 10 * penalty + 1e-3 * real.square().mean(),
        )

    @torch.no_grad()
    def draw_samples(self, y: Tensor, mask: Tensor, count: int) -> Tensor:
        """In batches, which is faster than the official code's one sample at a time."""
        self.unet.eval()
        chunk = math.gcd(count, 16 if y.is_cuda else 2)
        return torch.cat([self.generate_sample(y.expand(chunk, -1, -1, -1), mask) for _ in range(count // chunk)])
