"""The official rcGAN method for inpainting, rendered in PyTorch from its description, as the peer of inpainting.py.

It keeps the official code's ways: a kernel per sample in a grouped convolution, depthwise filters, the encoder run
again for every code, and a generator pass of its own for the critic's fakes. Images are between −1 and 1.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

P = 2


def apply_activation(h: Tensor) -> Tensor:
    return math.sqrt(2) * functional.leaky_relu(h, 0.2)


def apply_blur_filter(h: Tensor, before: int, after: int) -> Tensor:
    taps = h.new_tensor([1, 3, 3, 1]) / 8
    kernel = torch.outer(taps, taps).expand(h.shape[1], 1, 4, 4)
    return functional.conv2d(functional.pad(h, (before, after) * 2), kernel, groups=h.shape[1])


def upsample_image(image: Tensor) -> Tensor:
    spaced = functional.pad(image[:, :, :, None, :, None], (0, 1, 0, 0, 0, 1))
    return 4 * apply_blur_filter(spaced.flatten(4, 5).flatten(2, 3), 2, 1)


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, rate: float = 1.0, bias: float = 0.0) -> None:
        super().__init__()
        self.kernel, self.bias = (
            nn.Parameter(torch.randn(outputs, inputs) / rate),
            nn.Parameter(torch.full([outputs], bias)),
        )
        self.rate, self.scale = rate, rate / math.sqrt(inputs)

    def forward(self, h: Tensor) -> Tensor:
        return functional.linear(h, self.kernel * self.scale, self.bias * self.rate)


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int = 3, down: bool = False, linear: bool = False) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(outputs, inputs, taps, taps))
        self.bias = None if linear else nn.Parameter(torch.zeros(outputs))
        self.scale, self.taps, self.down = 1 / math.sqrt(inputs * taps**2), taps, down

    def forward(self, h: Tensor) -> Tensor:
        if self.down:
            h = apply_blur_filter(h, (self.taps + 1) // 2, (self.taps + 1) // 2)
        h = functional.conv2d(h, self.kernel * self.scale, self.bias, 1 + self.down, 0 if self.down else self.taps // 2)
        return h if self.bias is None else apply_activation(h)


class ModulatedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, style: int, taps: int = 3, up: bool = False) -> None:
        super().__init__()
        self.kernel, self.bias = (
            nn.Parameter(torch.randn(outputs, inputs, taps, taps)),
            nn.Parameter(torch.zeros(outputs)),
        )
        self.affine, self.taps, self.up = Dense(style, inputs, bias=1.0), taps, up

    def forward(self, h: Tensor, style: Tensor) -> Tensor:
        batch, inputs = h.shape[:2]
        kernels = self.kernel / math.sqrt(inputs * self.taps**2) * self.affine(style)[:, None, :, None, None]
        if self.taps > 1:
            kernels = kernels * torch.rsqrt(kernels.square().sum((2, 3, 4), keepdim=True) + 1e-8)
        h = h.flatten(0, 1)[None]
        if self.up:
            h = functional.conv_transpose2d(h, kernels.transpose(1, 2).flatten(0, 1), stride=2, groups=batch)
        else:
            h = functional.conv2d(h, kernels.flatten(0, 1), padding=self.taps // 2, groups=batch)
        h = h.reshape(batch, -1, *h.shape[2:])
        return (4 * apply_blur_filter(h, 1, 1) if self.up else h) + self.bias[:, None, None]


def _list_sides(size: int) -> list[int]:
    return [2**power for power in range(3, size.bit_length())]


class Generator(nn.Module):
    """Its parameters have the names of rcgan_jax's, so that either can load the other's."""

    def __init__(self, size: int, widths: dict[int, int], code: int = 512, layers: int = 8, colours: int = 3) -> None:
        super().__init__()
        self.sides, self.code, base = _list_sides(size), code, widths[4]
        style = code + 2 * base
        self.mapping = nn.ModuleDict({f"dense_{i}": Dense(code, code, 0.01) for i in range(layers)})
        self.encoder, self.decoder = nn.ModuleDict(), nn.ModuleDict({"start": Dense(2 * base, 16 * base)})
        self.encoder.update({f"input_{size}": Conv(colours, widths[size], 1), "summary": Dense(16 * base, 2 * base)})
        for side in [4, *self.sides]:
            width = widths[side]
            self.encoder[f"conv_{side}"] = Conv(width, width)
            self.decoder[f"conv_{side}"] = ModulatedConv(width, width, style)
            self.decoder[f"image_{side}"] = ModulatedConv(width, colours, style, 1)
            if side > 4:
                self.encoder[f"down_{side}"] = Conv(width, widths[side // 2], down=True)
                self.decoder[f"up_{side}"] = ModulatedConv(widths[side // 2], width, style, up=True)
        for name in [name for name in self.decoder if name.startswith(("conv", "up"))]:
            self.decoder.register_parameter(f"noise_{name}", nn.Parameter(torch.zeros(())))

    def forward(self, y: Tensor, z: Tensor) -> Tensor:
        w = z * torch.rsqrt(z.square().mean(1, keepdim=True) + 1e-8)
        for layer in self.mapping.values():
            w = apply_activation(layer(w))
        h, skips = self.encoder[f"input_{self.sides[-1]}"](y), {}
        for side in reversed(self.sides):
            skips[side] = self.encoder[f"conv_{side}"](h)
            h = self.encoder[f"down_{side}"](skips[side])
        summary = apply_activation(self.encoder["summary"](self.encoder["conv_4"](h).permute(0, 2, 3, 1).flatten(1)))
        summary = functional.dropout(summary, 0.5, self.training)
        style = torch.cat([w, summary], dim=1)

        def apply_styled_conv(name: str, h: Tensor) -> Tensor:
            h = self.decoder[name](h, style)
            return apply_activation(h + getattr(self.decoder, f"noise_{name}") * torch.randn_like(h[:, :1]))

        h = apply_styled_conv(
            "conv_4", apply_activation(self.decoder["start"](summary)).reshape(len(y), 4, 4, -1).permute(0, 3, 1, 2)
        )
        image = self.decoder["image_4"](h, style)
        for side in self.sides:
            h = apply_styled_conv(f"conv_{side}", apply_styled_conv(f"up_{side}", h) + skips[side])
            image = upsample_image(image) + self.decoder[f"image_{side}"](h, style)
        return image


class Critic(nn.ModuleDict):
    def __init__(self, size: int, widths: dict[int, int], channels: int = 6) -> None:
        base = widths[4]
        super().__init__({"input": Conv(channels, widths[size]), "conv_4": Conv(base, base)})
        self.update({"summary": Dense(16 * base, base), "score": Dense(base, 1)})
        self.sides = _list_sides(size)
        for side in self.sides:
            width, lower = widths[side], widths[side // 2]
            self[f"conv_{side}"], self[f"down_{side}"] = Conv(width, width), Conv(width, lower, down=True)
            self[f"skip_{side}"] = Conv(width, lower, 1, down=True, linear=True)

    def forward(self, image: Tensor, y: Tensor) -> Tensor:
        h = self["input"](torch.cat([image, y], dim=1))
        for side in reversed(self.sides):
            h = (self[f"down_{side}"](self[f"conv_{side}"](h)) + self[f"skip_{side}"](h)) / math.sqrt(2)
        return self["score"](apply_activation(self["summary"](self["conv_4"](h).permute(0, 2, 3, 1).flatten(1))))[:, 0]


def apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


class OfficialTrainer:
    """Float32 with TF32, eager."""

    def __init__(self, size: int, device: str) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
        widths = {side: min(512, 32768 // side) for side in [4, *_list_sides(size)]}
        self.generator, self.critic = Generator(size, widths).to(device), Critic(size, widths).to(device)
        self.optimizers = [
            torch.optim.Adam(net.parameters(), 1e-3, (0.0, 0.99)) for net in (self.generator, self.critic)
        ]

    def generate_sample(self, y: Tensor, mask: Tensor) -> Tensor:
        return y + (1 - mask) * self.generator(y, torch.randn(len(y), self.generator.code, device=y.device))

    def train_step(self, x: Tensor, y: Tensor, mask: Tensor) -> None:
        self.generator.train()
        samples = torch.stack([self.generate_sample(y, mask) for _ in range(P)], dim=1)
        judged = torch.stack([self.critic(own, y[i].expand_as(own)).mean() for i, own in enumerate(samples)]).mean()
        reward = math.sqrt(2 / (math.pi * P * (P + 1))) * samples.std(1).mean()
        apply_gradient_step(self.optimizers[0], (x - samples.mean(1)).abs().mean() - reward - 5e-3 * judged)
        with torch.no_grad():
            fake = self.generate_sample(y, mask)
        between = torch.lerp(fake, x, torch.rand(len(x), 1, 1, 1, device=x.device)).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(between, y).sum(), between, create_graph=True)
        real, penalty = self.critic(x, y), (slope.flatten(1).norm(dim=1) - 1).square()
        apply_gradient_step(
            self.optimizers[1], (self.critic(fake, y) - real + 10 * penalty + 1e-3 * real.square()).mean()
        )

    @torch.no_grad()
    def draw_samples(self, y: Tensor, mask: Tensor, count: int) -> Tensor:
        """In batches, which is faster than the official code's one sample at a time."""
        self.generator.eval()
        chunk = math.gcd(count, 32 if y.is_cuda else 2)
        return torch.cat([self.generate_sample(y.expand(chunk, -1, -1, -1), mask) for _ in range(count // chunk)])
