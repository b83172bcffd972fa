"""Elementwise arithmetic."""

from collections.abc import Callable
from typing import Any

import torch

from harness import Input
from harness.suites.quantized_ops.common import (
    BYTES,
    IMAGE,
    NHWC_IMAGE,
    POSITIVE,
    ROWS,
    STRONG,
    TIES,
    full,
    op,
)

FAINT = Input((5, 24), low=-0.01, high=0.02)
WORDS = Input((3, 40), dtype=torch.int32, low=-(2**30), high=2**30 - 1)

DIVISIONS: dict[str, Callable[..., Any]] = {
    "remainder": torch.remainder,
    "fmod": torch.fmod,
    "floor_divide": torch.floor_divide,
    "div_trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
}


def signed(dtype: torch.dtype) -> tuple[Input, Input]:
    """Describe dividends of both signs, and positive divisors."""
    return Input((60,), dtype=dtype, low=-9, high=9), Input((60,), dtype=dtype, low=1, high=8)


def of_both_signs(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that applies `operator` with the divisor and with its negative."""
    return lambda x, y: (operator(x, y), operator(x, -y))


CASES = [
    op("add", "add", torch.add, ROWS, ROWS, tier="smoke", on_variants=True),
    op("add_broadcast", "add", torch.add, Input((2, 1, 7, 1)), Input((3, 1, 5))),
    op("add_unequal_scales", "add", torch.add, STRONG, FAINT),
    op("add_relu", "add relu", lambda x, y: torch.relu(x + y), ROWS, ROWS),
    op("add_alpha", "add add_alpha", lambda x, y: torch.add(x, y, alpha=-2), ROWS, ROWS),
    full("add_itself", "add", lambda x: x + x, ROWS),
    full("add_scalar", "add", lambda x: x + 1.5, ROWS),
    full("add_rank0", "add", torch.add, ROWS, Input(())),
    full("add_nhwc", "add", torch.add, NHWC_IMAGE, NHWC_IMAGE),
    op("add_int32", "add dtype_int32", torch.add, WORDS, WORDS),
    op("add_int8_to_float", "cpu_kernel", torch.add, BYTES, TIES),
    op("sub", "sub", torch.sub, ROWS, ROWS),
    full("sub_unequal_scales", "sub", torch.sub, FAINT, STRONG),
    op("mul_broadcast", "mul", torch.mul, IMAGE, Input((1, 6, 1, 1)), on_variants=True),
    full("mul_unequal_scales", "mul", torch.mul, STRONG, FAINT),
    full("mul_itself", "mul", lambda x: x * x, ROWS),
    op("div", "div", torch.div, ROWS, POSITIVE),
    op("maximum", "maximum", torch.maximum, ROWS, ROWS),
    full("minimum", "minimum", torch.minimum, ROWS, POSITIVE),
    full("abs", "abs", torch.abs, ROWS),
    full("neg", "neg", torch.neg, ROWS),
    *(
        op(
            f"{name}_signs_{str(dtype).removeprefix('torch.')}",
            "cpu_kernel",
            of_both_signs(operator),
            *signed(dtype),
        )
        for name, operator in DIVISIONS.items()
        for dtype in (torch.int32, torch.int64)
    ),
]
