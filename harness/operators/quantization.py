"""The kernels that quantize and dequantize on the CPU, called as a quantizer's graph calls them."""

import functools
from typing import Any

import torch

from harness.lowering.toolchain_state import importing_toolchain
from harness.operators.rows import X, overload
from harness.traits.operators import Operand

_INT8 = (-128, 127, torch.int8)
_STEPS = Operand(dtype=torch.int8, low=-128, high=127)
_SCALE = Operand(lambda shape: (1,), dtype=torch.float64, low=0.02, high=0.05)
_ZERO_POINT = Operand(lambda shape: (1,), dtype=torch.int64, low=-9, high=9)
_ROWS, _COLUMNS = 11, 16


@functools.cache
def _kernels() -> Any:
    with importing_toolchain():
        import executorch.exir.passes._quant_patterns_and_replacements  # noqa: F401

    return torch.ops.quantized_decomposed


def _each(shape: Any) -> tuple[Operand, Operand]:
    """Describe scales and zero points in `shape`."""
    return (
        Operand(shape, dtype=torch.float64, low=0.02, high=0.05),
        Operand(shape, dtype=torch.int64, low=-9, high=9),
    )


def _call(name: str, *last: Any, **options: Any) -> Any:
    """Return a function that calls a kernel on its own tensors, followed by `last`."""

    def call(*tensors: torch.Tensor) -> Any:
        kernel = functools.reduce(getattr, name.split("."), _kernels())
        return kernel(*tensors, *last, **options)

    return call


def _embedding(name: str, per_byte: int, low: int, **options: Any) -> Any:
    kernel = _call(f"embedding_{name}", **options)
    stored = torch.int8 if per_byte == 1 else torch.uint8
    return _kernel(
        f"embedding_{name.replace('.', '_')}",
        lambda at, table, scales: kernel(table, scales, None, low, -low - 1, at),
        Operand(dtype=torch.int64, below=lambda first: _ROWS),
        Operand(lambda shape: (_ROWS, _COLUMNS), dtype=stored, low=-128, high=255, is_weight=True),
        Operand(lambda shape: (_ROWS, 2), low=0.02, high=0.05, is_weight=True),
    )


def _quantized_product(
    x: torch.Tensor, steps: torch.Tensor, *bias: torch.Tensor, lowest: int = -128
) -> Any:
    """Multiply as a quantizer would have it, since XNNPACK's annotates only `linear`."""

    def rounded(values: torch.Tensor, scale: float) -> Any:
        grid = (scale, 0, lowest, *_INT8[1:])
        stored = _kernels().quantize_per_tensor(values, *grid)
        return _kernels().dequantize_per_tensor(stored, *grid)

    factors = rounded(x, 0.03), _kernels().dequantize_per_tensor(steps, 0.01, 0, *_INT8)
    return rounded(torch.addmm(bias[0], *factors) if bias else torch.mm(*factors), 0.07)


_product = functools.partial(overload, shape=(5, 7), needs="prequantized")
_kernel = functools.partial(overload, shape=(5, 7), needs="cpu_kernel")
_CHANNELS, _TOKENS = _each(lambda shape: shape[:1]), _each(lambda shape: (shape[0], 1))
_FACTOR = Operand(lambda shape: (shape[1], 9), dtype=torch.int8, low=-127, high=127, is_weight=True)
_BIAS = Operand(lambda shape: (9,), low=-1, high=1, is_weight=True)

OPERATORS = (
    _kernel("quantize_per_tensor", _call("quantize_per_tensor", 0.03, -9, *_INT8)),
    _kernel("dequantize_per_tensor", _call("dequantize_per_tensor", 0.03, -9, *_INT8), _STEPS),
    _kernel(
        "quantize_by_tensors", _call("quantize_per_tensor.tensor", *_INT8), X, _SCALE, _ZERO_POINT
    ),
    _kernel(
        "dequantize_by_tensors",
        _call("dequantize_per_tensor.tensor", *_INT8),
        *(_STEPS, _SCALE, _ZERO_POINT),
    ),
    _kernel("quantize_per_channel", _call("quantize_per_channel", 0, *_INT8), X, *_CHANNELS),
    _kernel(
        "dequantize_per_channel", _call("dequantize_per_channel", 0, *_INT8), _STEPS, *_CHANNELS
    ),
    _kernel("quantize_per_token", _call("quantize_per_token", *_INT8), X, *_TOKENS),
    _kernel(
        "dequantize_per_token",
        _call("dequantize_per_token", *_INT8, torch.float32),
        *(_STEPS, *_TOKENS),
    ),
    _kernel("choose_qparams", _call("choose_qparams.tensor", -128, 127, 2**-12, torch.int8)),
    _kernel("choose_qparams_per_token", _call("choose_qparams_per_token_asymmetric", torch.int8)),
    *(
        _embedding(name, per_byte, low)
        for name, per_byte, low in (("byte", 1, -128), ("4bit", 2, -8), ("2bit", 4, -2))
    ),
    *(
        _embedding(f"{name}.dtype", per_byte, low, dtype=torch.float16)
        for name, per_byte, low in (("byte", 1, -128), ("4bit", 2, -8), ("2bit", 4, -2))
    ),
    _product("mm_quantized", _quantized_product, X, _FACTOR),
    _product("mm_quantized_narrow", _quantized_product, X, _FACTOR, options={"lowest": -64}),
    _product("addmm_quantized", _quantized_product, X, _FACTOR, _BIAS),
)
