"""Operators and fusions, at each target's own precision."""

from harness import suite
from harness.suites.quantized_ops import (
    activations,
    arithmetic,
    comparisons,
    fusions,
    movement,
    pools,
    products,
    quantize,
    reductions,
)

test_quantized_ops = suite(
    [
        *quantize.CASES,
        *arithmetic.CASES,
        *products.CASES,
        *fusions.CASES,
        *pools.CASES,
        *activations.CASES,
        *reductions.CASES,
        *comparisons.CASES,
        *movement.CASES,
    ]
)
