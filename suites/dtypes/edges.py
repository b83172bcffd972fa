"""The values of special interest in a cell's tensors."""

import math

import torch

from harness.graphs.operator_classes import CLAMPS, UNROUNDED
from harness.suites.dtypes.calls import Tensor

_TIES = (-2.5, -0.5, 0.5, 1.5)
_SPECIAL = {"isinf": (math.inf, -math.inf), "isnan": (math.nan,)}
# These cannot overflow, so their answer at a dtype's extremes is defined.
_DEFINED_AT_EXTREMES = {
    *UNROUNDED,
    *CLAMPS,
    *("eq", "ge", "gt", "le", "lt", "ne", "any", "argmax", "argmin", "isinf", "isnan"),
    *("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "_to", "fill", "index_put"),
    *("logical_and", "logical_not", "logical_or", "logical_xor", "nonzero"),
}


def edges(slot: Tensor, dtype: torch.dtype, family: str, *, mixed: bool) -> tuple[float, ...]:
    """Return the values worth trying in `slot`, for `dtype` and the operator `family`.

    `mixed` says whether the cell's operands differ in dtype.
    """
    found: list[float] = []
    if dtype.is_floating_point:
        found += [*(tie for tie in _TIES if slot.low < tie < slot.high), *_SPECIAL.get(family, ())]
    # One dtype's extremes may have no defined value in another.
    if family in _DEFINED_AT_EXTREMES and not mixed:
        found += _extremes(dtype, negated=family in ("abs", "neg"))
    return tuple(found)


def _extremes(dtype: torch.dtype, *, negated: bool) -> tuple[float, ...]:
    if dtype is torch.bool:
        return ()
    if dtype.is_floating_point:
        floats = torch.finfo(dtype)
        return floats.min, floats.max, floats.smallest_normal
    integers = torch.iinfo(dtype)
    # The least signed integer has no negative.
    return max(integers.min, -integers.max) if negated else integers.min, integers.max
