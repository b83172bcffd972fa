"""Matrix products."""

import torch
from torch.nn import functional as fn

from harness.operators.rows import X, from_rank, overload, weight
from harness.traits.operators import Operand, Operator

_COLUMNS = 9
_RIGHT = Operand(lambda shape: (*shape[:-2], shape[-1], _COLUMNS))
_RIGHT_WEIGHT = weight(_RIGHT.shape)
_BIAS = weight(lambda shape: (_COLUMNS,))

OPERATORS = (
    Operator(
        "linear",
        fn.linear,
        (X, weight(lambda shape: (_COLUMNS, shape[-1])), _BIAS),
        shape=(3, 5, 7),
        ranks=from_rank(1),
        keeps="linear.default",
        long=(2, 4099),
    ),
    Operator(
        "mm",
        torch.mm,
        (X, _RIGHT),
        needs="mm mm_of_two_inputs",
        shape=(5, 7),
        ranks=(2,),
        long=(2, 4099),
        takes_integers=True,
    ),
    Operator(
        "bmm",
        torch.bmm,
        (X, _RIGHT),
        shape=(3, 5, 7),
        ranks=(3,),
        long=(2, 2, 4099),
        takes_integers=True,
    ),
    Operator(
        "addmm",
        lambda x, right, bias, **factors: torch.addmm(bias, x, right, **factors),
        (X, _RIGHT_WEIGHT, _BIAS),
        variants={"factors": {"alpha": -2, "beta": 0.5}, "no_bias": {"beta": 0}},
        shape=(5, 7),
        ranks=(2,),
        long=(2, 4099),
        takes_integers=True,
    ),
    overload("mm_by_weight", torch.mm, X, _RIGHT_WEIGHT, shape=(5, 7)),
)
