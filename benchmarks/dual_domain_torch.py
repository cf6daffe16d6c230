"""The dual-domain paper's wide network and loss in eager PyTorch, on single blocks."""

import copy

import torch
from torch import nn
from torch.nn import functional

SIDE, WIDTH = 33, 32


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        channels = [1, *[WIDTH] * 8, 1]
        shapes = zip(channels[1:], channels, strict=False)
        self.kernels = nn.ParameterList(nn.init.xavier_normal_(torch.empty(*shape, 3, 3)) for shape in shapes)
        self.bias, self.rate = nn.Parameter(torch.full((WIDTH,), 0.01)), nn.Parameter(torch.tensor(0.5))

    def forward(self, x, y, matrix):
        x = x - self.rate * (x @ matrix.T - y) @ matrix
        h = x.view(-1, 1, SIDE, SIDE)
        for layer, kernel in enumerate(self.kernels, 1):
            h = functional.conv2d(h, kernel, self.bias if layer in (3, 4, 5) else None, padding=1)
            h = h.relu() if 2 <= layer <= 7 else h
        return x + h.flatten(1)


class Network(nn.Module):
    def __init__(self, matrix, stages=12):
        super().__init__()
        self.register_buffer("matrix", torch.as_tensor(matrix))
        self.stages = nn.ModuleList(Stage() for _ in range(stages))

    def forward(self, y):
        x = y @ self.matrix
        for stage in self.stages:
            x = stage(x, y, self.matrix)
        return x

    def train_step(self, optimizer, y):
        z = self(y + 2 / 255 * torch.randn_like(y))
        with torch.no_grad():
            r = (self(z @ self.matrix.T) - z) * (2 * torch.randint_like(z, 2) - 1)
        image = functional.mse_loss(self((z.detach() + r) @ self.matrix.T), z - r)
        optimizer.zero_grad()
        (functional.mse_loss(z @ self.matrix.T, y) + 0.1 * image).backward()
        optimizer.step()

    def adapt_and_estimate(self, y, steps):
        network = copy.deepcopy(self)
        optimizer = torch.optim.Adam(network.parameters(), 1e-4)
        for _ in range(steps):
            network.train_step(optimizer, y)
        with torch.no_grad():
            return network(y)
