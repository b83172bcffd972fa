"""Sums, extremes, statistics and scans along axes."""

import functools
from typing import Any

import torch

from harness.operators.rows import X, at_least, aten, from_rank, overload
from harness.traits.operators import Operand, Operator

_LONG = (2, 4099)
_LAST = {"dim": -1}
_ONE_AXIS: dict[str, dict[str, Any]] = {"inner_axis": {"dim": -3, "keepdim": True}}
_AXES = {**_ONE_AXIS, "two_axes": {"dim": (0, -2)}}
_FACTOR = Operand(low=0.5, high=1.5)
# Seven in a row are all false about half of the time.
_RARE = Operand(dtype=torch.bool, low=0, high=1, share=0.1)

_along = functools.partial(Operator, options=_LAST, variants=_ONE_AXIS, takes_integers=True)


def _has_a_mean(x: torch.Tensor) -> torch.Tensor:
    """Say where the sum of a row's finite values fits. PyTorch's kernels differ on the rest."""
    return x.nan_to_num(0, 0, 0).abs().sum(-1, dtype=torch.float32).isfinite()


OPERATORS = (
    _along("sum", torch.sum, variants=_AXES, long=_LONG),
    _along(
        "mean",
        torch.mean,
        needs="mean mean_of_any_axes",
        variants=_AXES,
        long=_LONG,
        takes_integers=False,
    ),
    _along("prod", torch.prod, (_FACTOR,)),
    _along("amax", torch.amax, variants=_AXES),
    _along("amin", torch.amin, variants=_AXES),
    _along("max_dim", torch.max, needs="int64_indices"),
    _along("min_dim", torch.min, needs="int64_indices"),
    _along(
        "argmax",
        torch.argmax,
        needs="int64_indices",
        variants={**_ONE_AXIS, "all_axes": {"dim": None}},
    ),
    _along(
        "argmin",
        torch.argmin,
        variants={**_ONE_AXIS, "all_axes": {"dim": None}},
        needs="argmin declined_by_arm",
    ),
    _along("any", torch.any, (_RARE,), variants=_AXES),
    _along(
        "var",
        torch.var,
        defined=_has_a_mean,
        variants={**_AXES, "no_correction": {"correction": 0}},
        long=_LONG,
        takes_integers=False,
    ),
    _along("cumsum", torch.cumsum, variants={"inner_axis": {"dim": -3}}, long=_LONG),
    _along("cummin", torch.cummin, variants={"inner_axis": {"dim": -3}}, is_core=False),
    # Which of several equal values is taken is undefined, so the indices are looked up again.
    _along(
        "topk",
        lambda x, **options: torch.topk(x, **options).values,
        needs="topk topk_of_several",
        options={"k": 3},
        variants={"smallest": {"largest": False, "dim": -2}},
        ranks=from_rank(1),
        fit=at_least(3),
    ),
    overload("topk_of_one", lambda x: torch.topk(x, 1).values, shape=(5, 7), needs="topk"),
    overload("topk_indices", lambda x: x.gather(-1, torch.topk(x, 3).indices)),
    Operator("max_all", torch.max, takes_integers=True),
    Operator("min_all", torch.min, takes_integers=True),
    Operator(
        "cdist",
        torch.cdist,
        (X, X),
        variants={"manhattan": {"p": 1.0}, "largest": {"p": float("inf")}, "cubes": {"p": 3.0}},
        ranks=from_rank(2),
        options={"compute_mode": "donot_use_mm_for_euclid_dist"},
    ),
    Operator("pdist", torch.pdist, variants={"manhattan": {"p": 1.0}}, shape=(5, 7), ranks=(2,)),
    overload("mean_all", torch.mean),
    overload("mean_of_image", lambda x: x.mean((-1, -2), keepdim=True), with_neighbours=True),
    overload("prod_all", torch.prod, _FACTOR, shape=(2, 5)),
    overload("max_values", lambda x: torch.max(x, -1).values),
    overload("max_values_keepdim", lambda x: torch.max(x, 3, True).values, needs="max_values"),
    overload("min_values", lambda x: torch.min(x, -1).values),
    overload("argmax_int32", lambda x: torch.argmax(x, -1).int()),
    overload(
        "argmax_of_int8",
        lambda x: torch.argmax(x, -1).int(),
        Operand(dtype=torch.int8, low=-128, high=127),
        needs="argmax narrow_integer_arithmetic",
    ),
    overload(
        "argmax_of_int8_rows",
        lambda x: torch.argmax(x, -1).int(),
        Operand(dtype=torch.int8, low=-128, high=127),
        shape=(5, 7),
        needs="argmax narrow_integer_arithmetic",
    ),
    overload("any_of_row", lambda x: torch.any(x).reshape(1), _RARE, shape=(9,), needs="any"),
    overload("any_all", torch.any, _RARE, shape=(2, 9), needs="any"),
    overload("any_axes", lambda x: torch.any(x, (0, 2)), _RARE, needs="any"),
    overload("var_unbiased", lambda x: aten.var.dim(x, [-1]), needs="var", keeps="var.dim"),
    overload("var_correction", lambda x: torch.var(x, -1), needs="var", keeps="var.correction"),
    overload("var_mean", lambda x: torch.var_mean(x, -1), is_core=False),
    overload("mean_of_row", lambda x: torch.mean(x).reshape(1), needs="mean mean_of_any_axes"),
)
