"""Whole networks with seeded weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from harness import Case, Input, suite
from harness.suites.networks import TransformerBlock, ds_cnn, mobilenet_v2, settled


def convolutional(name: str, make: Callable[[], nn.Module], given: Input, **options: Any) -> Case:
    """Make a case of a network whose batch norms have settled on inputs like `given`."""

    def module() -> nn.Module:
        batch = torch.empty(8, *given.shape[1:]).uniform_(given.low, given.high)
        return settled(make(), batch)

    return Case(name, module, [given], per_channel=True, **options)


test_models = suite(
    [
        convolutional("ds_cnn", ds_cnn, Input((1, 1, 49, 10))),
        convolutional(
            "mobilenet_v2", lambda: mobilenet_v2(0.35, 100), Input((1, 3, 96, 96)), tier="full"
        ),
        Case(
            "transformer_block",
            lambda: TransformerBlock(vocabulary=50, length=12),
            [Input((1, 12), dtype=torch.int32, low=0, high=49)],
            tier="full",
            needs=["embedding", "bmm"],
        ),
    ]
)
