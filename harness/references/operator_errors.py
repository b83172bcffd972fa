"""The rounding error that each kind of operator adds to its result."""

import math
from typing import Any

import torch

from harness.graphs import operator_classes
from harness.graphs.tensors import dtype_name
from harness.judging import rules
from harness.references.dynamic_quantization import is_dynamic_quantize, row_qparams
from harness.references.long_sums import SUMS, in_order_error
from harness.references.traced import Arithmetic, OperatorCall, Traced, is_inexact, widen

# Multiples of the roundings that `rules.ROUNDINGS_ALLOWED` gives a plain operation.
_PLAIN, _APPROXIMATED, _NORMALIZED = 1.0, 4.0, 4.0


def own_error(
    call: OperatorCall, name: str, native: Any, wide: Any, arithmetic: Arithmetic
) -> torch.Tensor:
    """Bound the error that an operator adds to one of its results, given exact operands."""
    if not isinstance(native, torch.Tensor):
        native = wide = torch.tensor(wide, dtype=torch.float64)
    size: torch.Tensor = wide.abs()
    weight = _PLAIN
    if name in operator_classes.APPROXIMATED:
        weight, size = _APPROXIMATED, size + hidden_term(name, native.dtype, arithmetic)
    elif name in operator_classes.NORMALIZATIONS:
        weight, size = _NORMALIZED, size + size.nan_to_num(0, 0).square().mean().sqrt()
    elif call.mixes_elements:
        weight += math.sqrt(terms_summed(call, name, size))
    # At least a whole epsilon: correct rounding alone averages over a third of half of one.
    relative = max(weight * roundoff(native), torch.finfo(native.dtype.to_real()).eps)
    error = relative * size + underflow(native)
    if name in SUMS:
        error = error + in_order_error(call, name, wide)
    if name in ("sigmoid", "_softmax"):
        return error + _flush_error(call, name, native, wide)
    if name == "upsample_bilinear2d":
        return error + _interpolation_error(call, native)
    if name in operator_classes.RESAMPLINGS:
        return error + _resampling_error(call, name, native)
    return error


def hidden_term(name: str, dtype: torch.dtype, arithmetic: Arithmetic) -> float:
    """Return the size of a constant that an operator's formula sums, however small the result."""
    if name == "tanh" and arithmetic.tanh_from_exponentials and dtype is torch.float32:
        # Near zero, (1 - exp(-2x)) / (1 + exp(-2x)) holds 1 over 2.
        return 0.5
    return operator_classes.APPROXIMATED.get(name, 0.0)


def _flush_error(
    call: OperatorCall, name: str, native: torch.Tensor, wide: torch.Tensor
) -> torch.Tensor:
    """Bound what is lost where the exponential inside is subnormal, and kernels take it as zero."""
    tiny = torch.finfo(native.dtype).tiny
    if name == "sigmoid" or wide.numel() == 0:
        return rules.WEIGHT_OF_A_JUMP * torch.where(wide < tiny, wide, 0.0)
    axis = call.args[1]
    lost = torch.where(wide < tiny * wide.amax(axis, keepdim=True), wide, 0.0)
    # What is missing from the sum makes every other element larger.
    return rules.WEIGHT_OF_A_JUMP * (lost + wide * lost.sum(axis, keepdim=True))


def softmax_error(shares: torch.Tensor, error: torch.Tensor, axis: int) -> torch.Tensor:
    """Return what the `error` of its logits does to a softmax whose results are `shares`.

    Nudging cannot be relied on for this: where two logits dominate a row, a few random nudges may
    all move both the same way, which changes nothing.
    """
    weighted = (shares * error.nan_to_num(0, 0)).square()
    others = (weighted.sum(axis, keepdim=True) - weighted).clamp(min=0)
    variance = weighted * (1 - shares).square() + shares.square() * others
    return variance.sqrt().nan_to_num(0, 0).clamp(max=1)


def _interpolation_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor:
    """Bound the effect of rounded weights, which are the fractions of rounded coordinates."""
    source = call.args[0]
    sizes = source.wide.abs().nan_to_num_(0, 0)
    neighbours = torch.nn.functional.max_pool2d(sizes, 3, stride=1, padding=1)
    dtype = torch.promote_types(source.native.dtype, torch.float32)
    error: torch.Tensor = _weight_error(source, native, dtype) * call.wide({source: neighbours})
    return error


def _resampling_error(call: OperatorCall, name: str, native: torch.Tensor) -> torch.Tensor:
    """The same where a result may draw on any part of its channel, or on values of either sign."""
    source = call.args[0]
    dtype = source.native.dtype
    # PyTorch scales a grid in the grid's own dtype.
    dtype = dtype if name == "grid_sampler_2d" else torch.promote_types(dtype, torch.float32)
    largest: torch.Tensor = source.wide.abs().nan_to_num_(0, 0).amax((-2, -1), keepdim=True)
    return _weight_error(source, native, dtype) * largest


def _weight_error(image: Traced, native: torch.Tensor, of_coordinates: torch.dtype) -> float:
    extent: int = sum(image.native.shape[-2:])
    return roundoff(native) + roundoff(torch.empty(0, dtype=of_coordinates)) * extent


def with_cast_error(error: torch.Tensor | None, native: Any, wide: Any) -> torch.Tensor | None:
    """Add to `error` the rounding where a fill value, or a wider source, meets the dtype."""
    if not (isinstance(native, torch.Tensor) and is_inexact(native)):
        return error
    was_cast = widen(native) != wide
    if error is not None:
        was_cast &= error == 0
    if not was_cast.any():
        return error
    # Twice epsilon: one value may fill every element, and its one error is then the mean.
    rounding = 2 * torch.finfo(native.dtype.to_real()).eps * wide.abs() + underflow(native)
    return add_errors(error, torch.where(was_cast, rounding, 0.0))


def terms_summed(call: OperatorCall, name: str, result: torch.Tensor) -> float:
    """Return how many additions lie behind each element of `result`, or 0 if that is unknown."""
    if name in operator_classes.CONTRACTIONS:
        left, right = (call.args[at].native for at in operator_classes.CONTRACTIONS[name][:2])
        return float(right[0].numel() if name == "convolution" else left.shape[-1])
    source = call.operands[0].native if call.operands else None
    if not isinstance(source, torch.Tensor) or source.dim() == 0:
        return 0.0
    if name in ("_softmax", "cumsum"):
        return float(source.shape[call.args[1]])
    return max((call.inputs_per_result or source.numel() / max(result.numel(), 1)) - 1, 0.0)


def contraction_error(
    call: OperatorCall, name: str, native: torch.Tensor, wide: torch.Tensor
) -> torch.Tensor:
    """Bound the error of a sum of products: its own, and what its operands pass on."""
    left_at, right_at, added_at = operator_classes.CONTRACTIONS[name]
    left, right = call.args[left_at], call.args[right_at]
    added = None if added_at is None else call.args[added_at]
    left_size, right_size = left.wide.abs(), right.wide.abs()

    def product(
        first: torch.Tensor, second: torch.Tensor, term: torch.Tensor | None
    ) -> torch.Tensor:
        changed = {left_at: first, right_at: second}
        if added_at is not None and added is not None:
            changed[added_at] = torch.zeros_like(added.wide.abs()) if term is None else term
        return call.with_positional(changed)

    # Each product rounds once, and each addition rounds a partial sum near the result's size.
    own = product(left_size, right_size, added.wide.abs() if added else None).mul_(2)
    own.add_(wide.abs(), alpha=math.sqrt(terms_summed(call, name, wide)))
    own.mul_(roundoff(native)).add_(underflow(native))
    variance = own.square()
    left_error, right_error = left.error, right.error
    added_variance = None if added is None or added.error is None else added.error.square()
    if left_error is not None:
        variance += product(left_error.square(), right_size.square(), None)
    if right_error is not None or added_variance is not None:
        right_error = torch.zeros_like(right_size) if right_error is None else right_error
        variance += product(left_size.square(), right_error.square(), added_variance)
    # Squaring would lose a bound that is near either end of float64's range.
    return torch.maximum(variance.sqrt_().nan_to_num_(0, 0), own, out=own)


def quantize_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor | None:
    """Bound the error of a quantize step, in steps. It is None if the step's operand is exact."""
    source, scale = call.args[0], call.args[1]
    # The affine operators have their block size before their scale.
    scale = call.args[2] if isinstance(scale, list | tuple) else scale
    if is_dynamic_quantize(call.node):
        # Each scale covers a run of consecutive elements: a token, or the whole tensor.
        scales = scale.wide.reshape(-1, 1)
        rows = [tensor.reshape(len(scales), -1) / scales for tensor in _value_and_error(source)]
        return _dynamic_error(rows[0], rows[1], [-1]).reshape(native.shape)
    if source.error is None:
        return None
    own = torch.full(native.shape, rules.STEPS_AFTER_STATIC_QUANTIZE, dtype=torch.float64)
    finest = scale.wide.min() if isinstance(scale, Traced) else scale
    return torch.hypot(own, source.error / finest)


def row_quantize_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor:
    """Bound the error of values that XNNPACK quantizes row by row, and dequantizes again."""
    source, axes = call.args[:2]
    per_unit = row_qparams(source.native, axes)[0].double()
    values, error = _value_and_error(source)
    steps = _dynamic_error(values * per_unit, error * per_unit, axes)
    return steps / per_unit + roundoff(native) * native.double().abs()


def _value_and_error(source: Traced) -> tuple[torch.Tensor, torch.Tensor]:
    """Return an operand in float64, and its error once it has been multiplied by a scale."""
    return source.wide, add_errors(source.error, roundoff(source.native) * source.wide.abs())


def _dynamic_error(values: torch.Tensor, error: torch.Tensor, axes: list[int]) -> torch.Tensor:
    """Bound the error of values that are quantized on their own range along `axes`.

    The values, their error so far and the result are all in steps.
    """
    # An error in either end of the range stretches the whole row's grid.
    ends = [(side * values).amax(axes, keepdim=True).clamp(min=0) for side in (1, -1)]
    reached = [(side * values + error).amax(axes, keepdim=True).clamp(min=0) for side in (1, -1)]
    span = ends[0] + ends[1]
    stretch = values.abs() * (reached[0] + reached[1] - span) / span.clamp(min=1)
    reach = error + stretch
    to_tie = (values - values.floor() - 0.5).abs()
    # The nearer the tie, the likelier the flip.
    flip = (rules.WEIGHT_OF_A_JUMP * (1 - to_tie / reach.clamp(max=0.5))).clamp(min=1)
    return torch.where(to_tie <= reach, torch.hypot(flip, reach), stretch)


def dequantize_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor:
    """Bound the error of a dequantize step whose operand may be some steps off."""
    source = call.args[0]
    zeros = torch.zeros_like(source.native)
    step = call.wide({source: zeros + 1}) - call.wide({source: zeros})
    error: torch.Tensor = roundoff(native) * native.double().abs() + source.error * step.abs()
    return error


def roundoff(tensor: torch.Tensor) -> float:
    """Return the relative error that one plain operation in a tensor's dtype is allowed."""
    dtype = tensor.dtype.to_real()
    return rules.ROUNDINGS_ALLOWED.get(dtype_name(dtype), 1) * torch.finfo(dtype).eps / 2


def underflow(tensor: torch.Tensor) -> float:
    """Return the absolute error that is allowed near zero, where subnormal values may be lost."""
    # Those of float16 are too large to lose.
    info = torch.finfo(tensor.dtype.to_real())
    return info.tiny * info.eps if info.tiny > 1e-30 else info.tiny


def add_errors(error: torch.Tensor | None, more: torch.Tensor) -> torch.Tensor:
    """Add two bounds, of which the first may be None for an exact value."""
    return more if error is None else error + more
