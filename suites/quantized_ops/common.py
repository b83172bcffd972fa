"""The inputs and the kinds of case that the families share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from harness import Case, Input
from harness.suites.parts import Function

IMAGE = Input((1, 6, 9, 11))
NHWC_IMAGE = Input((1, 6, 9, 11), channels_last=True)
EVEN_IMAGE = Input((1, 4, 8, 12))
ROWS = Input((5, 24))
POSITIVE = Input((5, 24), low=0.5, high=4)
STRONG = Input((5, 24), low=-80, high=100)
BYTES = Input((3, 40), dtype=torch.int8, low=-128, high=127)
# With the scale 0.25: ties on both sides of zero, and values beyond either end of int8.
TIES = Input((3, 40), low=-40, high=40, edges=(-0.625, -0.375, -0.125, 0.125, 0.375, 0.625))


def layer(
    name: str, needs: str, make: Callable[[], nn.Module], *inputs: Input, **options: Any
) -> Case:
    """Make a case of the module that `make` builds. `needs` lists features, with spaces between."""
    return Case(name, make, inputs, needs=needs.split(), **options)


def op(name: str, needs: str, function: Callable[..., Any], *inputs: Input, **options: Any) -> Case:
    """Make a case as `layer` does, of a `function` without weights."""
    return layer(name, needs, lambda: Function(function), *inputs, **options)


def full(*arguments: Any, **options: Any) -> Case:
    """Make a case as `op` does, for the full tier only."""
    return op(*arguments, tier="full", **options)
