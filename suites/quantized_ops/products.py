"""Linear layers, matrix products and convolutions."""

from collections.abc import Callable

import torch
from torch import nn

from harness import Input
from harness.suites.parts import Function
from harness.suites.quantized_ops.common import (
    IMAGE,
    NHWC_IMAGE,
    ROWS,
    layer,
    op,
)


def conv_block(*after: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    """Return a factory for a convolution and the layers `after` it."""
    return lambda: nn.Sequential(nn.Conv2d(6, 8, 3, padding=1), *(make() for make in after))


def twice(make: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    """Return a factory for a module that calls one layer twice."""
    return lambda: Function(lambda shared, x: shared(shared(x)), make())


CASES = [
    layer("linear", "linear", lambda: nn.Linear(24, 17), ROWS, on_variants=True),
    layer(
        "linear_pertensor",
        "linear per_tensor_weights",
        lambda: nn.Linear(24, 17, bias=False),
        ROWS,
        per_channel=False,
        tier="full",
    ),
    layer(
        "linear_perchannel_rank3",
        "linear",
        lambda: nn.Linear(33, 9),
        Input((2, 3, 33)),
        per_channel=True,
        tier="full",
    ),
    layer("linear_one_row", "linear", lambda: nn.Linear(64, 40), Input((1, 64)), tier="full"),
    layer(
        "linear_relu",
        "linear relu",
        lambda: nn.Sequential(nn.Linear(24, 17), nn.ReLU()),
        ROWS,
        on_variants=True,
    ),
    layer("linear_twice", "linear", twice(lambda: nn.Linear(8, 8)), Input((2, 8))),
    op("bmm", "bmm", torch.bmm, Input((2, 5, 12)), Input((2, 12, 7))),
    layer(
        "conv1d", "conv1d", lambda: nn.Conv1d(3, 5, 3, padding=1), Input((2, 3, 21)), tier="full"
    ),
    layer(
        "conv1d_same_even",
        "conv1d same_padding",
        lambda: nn.Conv1d(3, 5, 6, padding="same"),
        Input((2, 3, 21)),
    ),
    layer("conv2d", "conv2d", conv_block(), IMAGE, on_variants=True),
    layer("conv2d_nhwc", "conv2d", conv_block(), NHWC_IMAGE, tier="full"),
    layer(
        "conv2d_same_even",
        "conv2d same_padding",
        lambda: nn.Conv2d(6, 4, (2, 4), padding="same"),
        IMAGE,
        tier="full",
    ),
    layer("conv2d_pointwise", "conv2d", lambda: nn.Conv2d(6, 33, 1), IMAGE, tier="full"),
    layer("conv2d_grouped", "conv2d", lambda: nn.Conv2d(6, 8, 3, groups=2), IMAGE),
    layer("conv2d_dilated", "conv2d", lambda: nn.Conv2d(6, 8, 3, padding=2, dilation=2), IMAGE),
    layer(
        "conv2d_unequal_axes",
        "conv2d",
        lambda: nn.Conv2d(6, 4, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
        IMAGE,
    ),
    layer(
        "conv2d_sliced_batch",
        "conv2d",
        lambda: nn.Conv2d(4, 8, 3, stride=3, padding=1),
        Input((2, 4, 9, 9)),
    ),
    layer(
        "conv2d_one_channel_nhwc",
        "conv2d one_channel_groups",
        lambda: nn.Conv2d(1, 3, 3),
        Input((1, 1, 6, 9), channels_last=True),
    ),
    layer(
        "conv2d_one_pixel_nhwc",
        "conv2d",
        lambda: nn.Conv2d(6, 9, 1),
        Input((2, 6, 1, 1), channels_last=True),
        tier="full",
    ),
    layer("conv2d_twice", "conv2d", twice(lambda: nn.Conv2d(6, 6, 3)), IMAGE, tier="full"),
    layer(
        "depthwise_twice",
        "conv2d one_channel_groups",
        twice(lambda: nn.Conv2d(4, 4, (3, 2), groups=4)),
        Input((1, 4, 8, 9)),
    ),
    layer("transposed", "conv_transpose2d", lambda: nn.ConvTranspose2d(6, 4, 2, stride=2), IMAGE),
    layer(
        "transposed_multiplier",
        "conv_transpose2d grouped_transposed",
        lambda: nn.ConvTranspose2d(3, 6, 3, 2, 1, groups=3),
        Input((1, 3, 5, 6)),
        per_channel=True,
    ),
]
