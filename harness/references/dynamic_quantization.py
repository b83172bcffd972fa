"""Makes a reference graph quantize its activations at run time as XNNPACK does.

The graph that the quantizer writes takes one scale for a whole tensor, and so do the CPU kernels.
XNNPACK takes one for each *row*: the last axis of a linear layer's input, or one image of a
convolution's. It runs a plain 1x1 convolution as a linear layer, whose rows are the pixels.
"""

import torch
from torch.fx import Node

from harness.graphs.fx import family
from harness.references.traced import named_arguments

_LOWEST, _HIGHEST = -128, 127
ROW_QUANTIZE = "fake_quantize_rows"


def row_qparams(values: torch.Tensor, axes: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's steps per unit, and its zero point. A row extends along `axes`.

    The row's range, with zero, is spread over all of int8. The arithmetic is float32 in the
    device's order, so that a value on a tie falls the same way.
    """
    low = values.float().amin(axes, keepdim=True).clamp(max=0)
    high = values.float().amax(axes, keepdim=True).clamp(min=0)
    span = high - low
    per_unit = torch.where(span == 0, 1.0, torch.full_like(span, _HIGHEST - _LOWEST) / span)
    low, high = low * per_unit, high * per_unit
    from_low = (_LOWEST + low) + (_HIGHEST + high) > 0
    zero_point = torch.where(from_low, _LOWEST - low, _HIGHEST - high)
    return per_unit, zero_point.clamp(_LOWEST, _HIGHEST).round()


@torch.library.custom_op(f"etconform::{ROW_QUANTIZE}", mutates_args=())
def fake_quantize_rows(values: torch.Tensor, axes: list[int], dtype: torch.dtype) -> torch.Tensor:
    """Quantize each row to int8 on a scale of its own, and dequantize it to `dtype`."""
    per_unit, zero_point = row_qparams(values, axes)
    steps = ((values.float() * per_unit).round() + zero_point).clamp(_LOWEST, _HIGHEST)
    return torch.empty_like(values, dtype=dtype).copy_((steps - zero_point) / per_unit)


@fake_quantize_rows.register_fake
def _shape_of_result(values: torch.Tensor, axes: list[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_like(values, dtype=dtype)


def is_dynamic_quantize(node: Node) -> bool:
    """Tell whether a node quantizes on a scale that the graph takes from the values."""
    return family(node).startswith("quantize_") and any(
        family(source) == "getitem" and family(source.all_input_nodes[0]).startswith("choose_q")
        for source in node.all_input_nodes[1:]
    )


def quantize_by_rows(step: Node) -> None:
    """Rewrite the dequantize steps after a dynamic quantize step, which is then left unused."""
    for user in [node for node in step.users if family(node).startswith("dequantize_")]:
        axes = _row_axes(next(iter(user.users)))
        user.target = torch.ops.etconform.fake_quantize_rows.default
        user.args, user.kwargs = (step.args[0], axes, user.meta["val"].dtype), {}


def _row_axes(layer: Node) -> list[int]:
    if not family(layer).startswith("conv"):
        return [-1]
    given = named_arguments(layer)
    is_pointwise = (
        "transpose" not in family(layer)
        and not given.get("transposed")
        and given["groups"] == 1
        and {*given["weight"].meta["val"].shape[2:], *given["stride"]} == {1}
        and (isinstance(given["padding"], str) or not any(given["padding"]))
    )
    return [-3] if is_pointwise else [-3, -2, -1]
