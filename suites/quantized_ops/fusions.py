"""Convolutions with the operators that a back end may fuse into them."""

import torch
from torch import nn

from harness import Input
from harness.suites.parts import Function, trained_norm
from harness.suites.quantized_ops.common import IMAGE, layer
from harness.suites.quantized_ops.products import conv_block


def batch_norm() -> nn.Module:
    """Build a batch norm for `conv_block`'s output."""
    return trained_norm(nn.BatchNorm2d(8))


CASES = [
    layer("conv_bn", "conv2d batch_norm", conv_block(batch_norm), IMAGE, tier="full"),
    layer("conv_bn_relu", "conv2d batch_norm relu", conv_block(batch_norm, nn.ReLU), IMAGE),
    layer(
        "conv_bn_large_epsilon",
        "conv2d batch_norm",
        conv_block(lambda: trained_norm(nn.BatchNorm2d(8, eps=0.5))),
        IMAGE,
    ),
    layer(
        "conv_relu6",
        "conv2d hardtanh",
        conv_block(nn.ReLU6),
        Input((1, 6, 9, 11), low=-9, high=12),
    ),
    layer("conv_hardswish", "conv2d hardswish", conv_block(nn.Hardswish), IMAGE, tier="full"),
    layer(
        "conv_max_pool",
        "conv2d max_pool2d",
        conv_block(lambda: nn.MaxPool2d(2)),
        IMAGE,
        tier="full",
    ),
    layer(
        "conv_cat",
        "conv2d cat",
        lambda: Function(
            lambda first, second, x: torch.cat([first(x), second(x)], 1),
            nn.Conv2d(6, 3, 1),
            nn.Conv2d(6, 5, 3, padding=1),
        ),
        IMAGE,
    ),
    # The ReLU shares a scale with negative values, so only a clamp keeps its output above zero.
    layer(
        "conv_relu_cat",
        "conv2d relu cat",
        lambda: Function(lambda conv, x: torch.cat([conv(x), x], 1), conv_block(nn.ReLU)()),
        IMAGE,
    ),
    layer(
        "residual",
        "conv2d add",
        lambda: Function(lambda conv, x: x + conv(x), nn.Conv2d(6, 6, 3, padding=1)),
        IMAGE,
    ),
]
