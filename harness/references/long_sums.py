"""The error of a long float32 sum whose terms are added one by one.

Roundings usually cancel, so a bound grows with the root of the number of terms. Where terms repeat,
as in a flat image, each rounds the same way and the error grows with the number itself.
"""

import math

import numpy as np
import torch

from harness.judging import rules
from harness.references.traced import OperatorCall, named_arguments

SUMS = frozenset({"_log_softmax", "_softmax", "cumsum", "mean", "sum", "var"})
# Up to here, the usual bound covers roundings that all go the same way.
_SHORT = 256


def in_order_error(call: OperatorCall, name: str, wide: torch.Tensor) -> torch.Tensor | float:
    """Bound what adding in order does to `wide`, the float64 result of one of `SUMS`."""
    x = call.args[0].native
    if x.dtype is not torch.float32 or x.numel() <= _SHORT:
        return 0.0
    given = named_arguments(call.node).get("dim")
    listed = [given] if isinstance(given, int) else given or range(x.dim())
    axes = sorted(axis % x.dim() for axis in listed)
    count = math.prod(x.shape[axis] for axis in axes)
    if count <= _SHORT:
        return 0.0
    rows = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    if name == "var":
        rows = (rows - rows.mean(-1, keepdim=True)).square()
    elif name.endswith("softmax"):
        rows = (rows - rows.amax(-1, keepdim=True)).exp()
    # PyTorch's own cumsum accumulates in float64.
    with np.errstate(all="ignore"):
        in_order = torch.from_numpy(np.cumsum(rows.detach().numpy(), -1))
    exact = rows.cumsum(-1, dtype=torch.float64)
    drift = (in_order - exact).abs_().nan_to_num_(0, 0)
    error: torch.Tensor = drift if name == "cumsum" else drift.amax(-1, keepdim=True)
    if name == "mean":
        error = error / count
    elif name not in ("cumsum", "sum"):
        error = (error / exact[..., -1:]).nan_to_num_(0, 0)
    is_reduction = name in ("mean", "sum", "var")
    error = error.reshape(wide.shape) if is_reduction else error.movedim(-1, axes[0])
    if name in ("_softmax", "var"):
        error = error * wide.abs().nan_to_num_(0, 0)
    return rules.WEIGHT_OF_A_JUMP * error
