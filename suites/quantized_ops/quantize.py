"""Graphs that hold their own quantize and dequantize steps."""

from collections.abc import Callable
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines torch.ops.quantized_decomposed.

from harness import Case, Input
from harness.suites.quantized_ops.common import BYTES, TIES, op

quantized = torch.ops.quantized_decomposed


def quantize(x: torch.Tensor, scale: float, zero: int, dtype: torch.dtype = torch.int8) -> Any:
    """Quantize `x` over the whole range of `dtype`."""
    limits = torch.iinfo(dtype)
    return quantized.quantize_per_tensor(x, scale, zero, limits.min, limits.max, dtype)


def dequantize(x: torch.Tensor, scale: float, zero: int) -> Any:
    """Dequantize `x` from the whole range of its dtype."""
    limits = torch.iinfo(x.dtype)
    return quantized.dequantize_per_tensor(x, scale, zero, limits.min, limits.max, x.dtype)


def per_channel(
    operator: Any, x: torch.Tensor, scales: tuple[float, ...] = (0.25, 0.5, 0.03)
) -> Any:
    """Call a per-channel quantize or dequantize `operator` on the three rows of `x`."""
    zeros = torch.tensor([0, -7, 20])
    return operator(x, torch.tensor(scales, dtype=torch.float64), zeros, 0, -128, 127, torch.int8)


def prequantized(
    name: str, needs: str, function: Callable[..., Any], *inputs: Input, **options: Any
) -> Case:
    """Make a case as `op` does, of a `function` that holds its own quantize steps."""
    return op(
        name,
        needs,
        function,
        *inputs,
        stages=lambda chain: chain.export().to_edge().partition(),
        **options,
    )


def requantize_per_channel(x: torch.Tensor) -> Any:
    """Move each row of `x` to another scale."""
    real = per_channel(quantized.dequantize_per_channel, x)
    return per_channel(quantized.quantize_per_channel, real, (0.5, 0.1, 0.07))


def add_integers(x: torch.Tensor, y: torch.Tensor) -> Any:
    """Return the quantized sum of `x` and `y`. Some sums saturate, and half of them are ties."""
    return quantize(dequantize(x, 0.25, 3) + dequantize(y, 0.125, -5), 0.25, 0)


CASES = [
    *(
        prequantized(
            f"quantize_{str(dtype).removeprefix('torch.')}",
            "cpu_kernel",
            lambda x, dtype=dtype: quantize(x, 0.25, 3, dtype),
            TIES,
            # A power of two leaves no doubt about a tie, which must go to the even side.
            rule="exact",
        )
        for dtype in (torch.int8, torch.uint8, torch.int16)
    ),
    prequantized("dequantize", "cpu_kernel", lambda x: dequantize(x, 0.3, -5), BYTES),
    prequantized(
        "requantize", "cpu_kernel", lambda x: quantize(dequantize(x, 0.25, 3), 0.5, -9), BYTES
    ),
    prequantized(
        "quantize_per_channel",
        "cpu_kernel",
        lambda x: per_channel(quantized.quantize_per_channel, x),
        TIES,
    ),
    prequantized(
        "dequantize_per_channel",
        "cpu_kernel",
        lambda x: per_channel(quantized.dequantize_per_channel, x),
        BYTES,
    ),
    prequantized("requantize_per_channel", "cpu_kernel", requantize_per_channel, BYTES),
    prequantized("add_int8_edges", "prequantized add", add_integers, BYTES, BYTES),
]
