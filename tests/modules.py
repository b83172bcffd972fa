"""Modules for the harness's own tests."""

import torch


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def seeded(make, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return make()


def randn(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def depthwise():
    return seeded(lambda: torch.nn.Conv2d(4, 8, 3, padding=1, groups=4)), (randn(1, 4, 9, 9),)


def swaying_network():
    """One large channel makes the inner steps coarse, so each is worth several at the output."""
    layers = [torch.nn.Linear(64, 64) for _ in range(10)]
    with torch.no_grad():
        for layer in layers:
            torch.nn.init.orthogonal_(layer.weight)[:, 0] = 0
            layer.bias[0] = 0 if layer is layers[-1] else 50
    return torch.nn.Sequential(*layers), (torch.randn(64, 64),)
