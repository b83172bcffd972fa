"""Small whole networks, built from their published layer tables."""

import math

import torch
from torch import nn

from harness.suites.parts import Function, trained_norm

# Expansion, output channels, repeats, and the first repeat's stride.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def settled(network: nn.Module, batch: torch.Tensor) -> nn.Module:
    """Return `network` with its batch norms' statistics taken from `batch`, as in training.

    With their defaults the signal dies away within a few layers, and the outputs are the last bias.
    """
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        network.train()(batch)
    return network.eval()


def _unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    # Trained networks keep most activations on the linear side of their ReLUs. Centred on zero,
    # a random one is chaotic, and any rounding grows until it drowns the output.
    nn.init.uniform_(norm.weight, 0.6, 1.0)
    nn.init.uniform_(norm.bias, 0.5, 2.0)
    return [convolution, norm]


def ds_cnn(channels: int = 64, words: int = 12) -> nn.Module:
    """Build DS-CNN, which spots one of `words` keywords in 49 frames of 10 coefficients."""
    layers = [nn.Conv2d(1, channels, (10, 4), 2, (5, 1)), nn.BatchNorm2d(channels), nn.ReLU()]
    for _ in range(4):
        layers += [*_unit(channels, channels, 3, groups=channels), nn.ReLU()]
        layers += [*_unit(channels, channels, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, words))


def mobilenet_v2(width: float = 1.0, classes: int = 1000) -> nn.Module:
    """Build MobileNetV2, with its channels scaled by `width`."""

    def scaled(channels: int) -> int:
        return math.ceil(channels * width / 8) * 8

    inputs = scaled(32)
    layers = [*_unit(3, inputs, 3, 2), nn.ReLU6()]
    for expansion, channels, repeats, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (repeats - 1):
            layers.append(_inverted_residual(inputs, scaled(channels), expansion, stride))
            inputs = scaled(channels)
    layers += [*_unit(inputs, 1280, 1), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(1280, classes))


def _inverted_residual(inputs: int, outputs: int, expansion: int, stride: int) -> nn.Module:
    wide = inputs * expansion
    block = nn.Sequential(
        *([*_unit(inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []),
        *_unit(wide, wide, 3, stride, groups=wide),
        nn.ReLU6(),
        *_unit(wide, outputs, 1),
    )
    keeps_shape = stride == 1 and inputs == outputs
    return Function(lambda inner, x: x + inner(x), block) if keeps_shape else block


class TransformerBlock(nn.Module):
    """Token and position embeddings, then one pre-norm block of attention and a GELU layer.

    It takes `length` tokens below `vocabulary`, and gives `width` features for each.
    """

    def __init__(self, vocabulary: int, length: int, width: int = 32, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.randn(length, width) / 2)
        self.attention_norm = trained_norm(nn.LayerNorm(width))
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            trained_norm(nn.LayerNorm(width)),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, width),
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the block's output for a batch of `tokens`."""
        x: torch.Tensor = self.tokens(tokens) + self.positions
        normed = self.attention_norm(x)
        query, key, value = (
            project(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in self.projections
        )
        weights = (query @ key.transpose(2, 3) * query.shape[-1] ** -0.5).softmax(-1)
        x = x + self.mix((weights @ value).transpose(1, 2).flatten(2))
        result: torch.Tensor = x + self.feed_forward(x)
        return result
