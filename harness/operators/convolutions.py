"""Convolutions. The suite `depthwise_conv` varies the geometry of depthwise ones further."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as fn

from harness.operators.rows import X, at_least, aten, overload, per_channel, weight
from harness.traits.operators import Operand, Operator

_FILTERS = 4
_BIAS = weight(lambda shape: (_FILTERS,))
_GEOMETRY: dict[str, dict[str, Any]] = {
    "stride": {"stride": 2},
    "padding": {"padding": 2},
    "dilation": {"dilation": 2},
}
_TRANSPOSED = {**_GEOMETRY, "padding": {"padding": 1}}
_TRANSPOSED["output_padding"] = {"stride": 2, "output_padding": 1}


def _convolution(name: str, kernel: tuple[int, ...], *, transposed: bool = False) -> Operator:
    def filters(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[1], _FILTERS, *kernel) if transposed else (_FILTERS, shape[1], *kernel)

    function: Callable[..., torch.Tensor] = getattr(fn, name)
    axes = len(kernel)
    return Operator(
        name,
        function,
        (X, weight(filters), _BIAS),
        variants=_TRANSPOSED if transposed else _GEOMETRY,
        shape=(2, 3, *(4, 5, 7)[-axes:]),
        ranks=(axes + 2,),
        fit=at_least(3, axes),
        long=(1, 700, *kernel),
    )


def _gradients(x: torch.Tensor, gradient: torch.Tensor, filters: torch.Tensor) -> Any:
    ones, zeros = [1, 1], [0, 0]
    return aten.convolution_backward(
        gradient, x, filters, [_FILTERS], ones, ones, ones, False, zeros, 1, [True] * 3
    )


OPERATORS = (
    _convolution("conv1d", (3,)),
    _convolution("conv2d", (2, 3)),
    _convolution("conv3d", (2, 2, 3)),
    _convolution("conv_transpose1d", (3,), transposed=True),
    _convolution("conv_transpose2d", (2, 3), transposed=True),
    Operator(
        "depthwise_conv2d",
        lambda x, filters, bias: fn.conv2d(x, filters, bias, padding=1, groups=filters.shape[0]),
        (X, weight(lambda shape: (shape[1], 1, 3, 3)), per_channel()),
        ranks=(4,),
        needs="conv2d one_channel_groups",
    ),
    overload(
        "convolution_backward",
        _gradients,
        X,
        Operand(lambda shape: (shape[0], _FILTERS, *shape[2:])),
        weight(lambda shape: (_FILTERS, shape[1], 3, 3)),
    ),
)
