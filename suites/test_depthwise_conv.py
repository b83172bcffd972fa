"""Depthwise convolution. On a delegating target, exactly one delegate must take each case."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from allpairspy import AllPairs
from torch import nn

from harness import Case, Input, suite

Pair = int | tuple[int, int]


@dataclass(frozen=True)
class Depthwise:
    """One or more depthwise convolutions in a row, and the input that they get."""

    # Batch, channels, then one or two spatial sizes.
    shape: tuple[int, ...]
    kernel: Pair
    # One for each layer.
    multipliers: tuple[int, ...] = (1,)
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    bias: bool = True
    # None for the back end's own choice.
    per_channel: bool | None = None
    channels_last: bool = False

    @property
    def id(self) -> str:
        """The case's id, made of every setting that is not the default."""
        kernel = (self.kernel,) if isinstance(self.kernel, int) else self.kernel
        parts = [
            f"{len(self.shape) - 2}d",
            "x".join(map(str, self.shape)),
            "k" + "x".join(map(str, kernel)),
            *(f"m{multiplier}" for multiplier in self.multipliers if multiplier != 1),
            self.stride != 1 and f"s{self.stride}",
            self.padding and f"p{self.padding}",
            self.dilation != 1 and f"d{self.dilation}",
            not self.bias and "nobias",
            {True: "perchannel", False: "pertensor", None: ""}[self.per_channel],
            self.channels_last and "nhwc",
        ]
        return "_".join(str(part) for part in parts if part)

    def module(self) -> nn.Module:
        """Build the convolutions."""
        kind: Callable[..., nn.Module] = nn.Conv1d if len(self.shape) == 3 else nn.Conv2d
        convolution = functools.partial(
            kind,
            kernel_size=self.kernel,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            bias=self.bias,
        )
        layers, channels = [], self.shape[1]
        for multiplier in self.multipliers:
            layers.append(convolution(channels, channels * multiplier, groups=channels))
            channels *= multiplier
        return nn.Sequential(*layers)

    def case(self, tier: str = "standard", *, on_variants: bool = True) -> Case:
        """Make the case for `tier`. Unless `on_variants`, variant targets take it only in full."""
        inputs = [Input(self.shape, channels_last=self.channels_last)]
        wide_stride = self.stride > 3 and (self.padding > 0 or self.dilation > 1)
        return Case(
            self.id,
            self.module,
            inputs,
            tier=tier,
            per_channel=self.per_channel,
            delegates=1,
            needs=["one_channel_groups", *(["wide_stride"] if wide_stride else [])],
            on_variants=on_variants,
        )


SMOKE = [
    Depthwise((1, 6, 4, 4), 2, (2,)),
    Depthwise((1, 3, 14), 7, padding=3),
]

CORE = [
    Depthwise((1, 3, 256, 256), 3),
    Depthwise((1, 4, 256, 256), 3, (2,)),
    Depthwise((1, 4, 256, 256), 3, (2,), bias=False),
    Depthwise((2, 8, 198, 198), 3, (2,), stride=3),
    Depthwise((2, 4, 64, 64), 3, (2, 3)),
    Depthwise((1, 6, 4), 2, (2,)),
    Depthwise((1, 3, 256), 3),
    Depthwise((1, 4, 64), 3, (2, 3)),
]

# A stride that leaves rows over makes ExecuTorch slice the input first. A multiplier or a batch
# makes Vela split the convolution. These have each alone, and both.
SLICED_AND_SPLIT = [
    Depthwise((1, 4, 9, 9), 3, (2,), stride=3, padding=1),
    Depthwise((2, 4, 9, 9), 3, stride=3, padding=1),
    Depthwise((1, 4, 9, 9), 3, stride=3, padding=1),
    Depthwise((1, 4, 10, 10), 3, (2,), stride=3, padding=1),
]

# Every pair of values from two of these rows occurs in some case.
FACTORS = {
    "kernel": [1, 2, 3, 5, (3, 1), (2, 7), 9],
    "channels": [1, 8, 15, 16, 17, 33],
    "stride": [1, 2, 3, 4],
    "padding": [0, 1, 2],
    "dilation": [1, 2, 3],
    "multiplier": [1, 2, 3],
    "batch": [1, 2],
    "per_channel": [True, False],
    "channels_last": [False, True],
}


def _covering(
    kernel: Pair,
    channels: int,
    stride: int,
    padding: int,
    dilation: int,
    multiplier: int,
    batch: int,
    per_channel: bool,
    channels_last: bool,
) -> Depthwise:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    # Unequal sides, with room for several outputs each way, so that a swap of axes shows.
    shape = (batch, channels, (height - 1) * dilation + 8, (width - 1) * dilation + 11)
    return Depthwise(
        shape, kernel, (multiplier,), stride, padding, dilation, True, per_channel, channels_last
    )


PAIRWISE = [_covering(*row) for row in AllPairs(list(FACTORS.values()))]

test_depthwise_conv = suite(
    [
        *(conv.case("smoke") for conv in SMOKE),
        *(conv.case() for conv in (*CORE, *SLICED_AND_SPLIT)),
        *(conv.case(on_variants=False) for conv in PAIRWISE),
    ]
)
