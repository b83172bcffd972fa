"""The rule for a quantized graph that cannot meet `quantized_deep` against itself.

In a trained network one rounding that falls the other way moves many in the next layer. The sway
measures that in PyTorch alone: how far the outputs move, in RMS steps, when sums are taken in
float64. No device has a say in it.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from harness.rules import table
from harness.rules.compare import Grid, widened
from harness.rules.table import Steps
from harness.values import Value


def sway(pairs: Sequence[tuple[Value, Value]], grid: Grid) -> float:
    """Each pair holds one output of one input set, computed both ways."""
    steps = np.concatenate([(widened(a) - widened(b)).ravel() for a, b in pairs]) / grid.scale
    found = math.sqrt(np.square(steps).sum() / max(steps.size, 1))
    return found if math.isfinite(found) else 0.0


def outgrows_the_fixed_limits(steps: float) -> bool:
    return table.MOST_STEPS_IN_SWAYS * steps > table.QUANTIZED_DEEP.max_steps


def swayed(rule: Steps, steps: float) -> Steps:
    if not outgrows_the_fixed_limits(steps):
        return rule
    return dataclasses.replace(
        rule,
        max_steps=math.ceil(table.MOST_STEPS_IN_SWAYS * steps),
        max_mean=round(table.MEAN_IN_SWAYS * steps, 2),
        max_share_differing=1.0,
    )
