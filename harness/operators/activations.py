"""Activations and clamps."""

import torch
from torch.nn import functional as fn

from harness.operators.rows import X, from_rank, per_channel, pointwise
from harness.traits.operators import Operand, Operator

_WIDE = Operand(low=-5, high=6)
_AXES = {"first_axis": {"dim": 0}, "inner_axis": {"dim": -3}}

OPERATORS = (
    pointwise("relu", torch.relu, needs="relu unfused", takes_integers=True, with_neighbours=True),
    pointwise(
        "hardtanh",
        fn.hardtanh,
        takes_integers=True,
        with_neighbours=True,
        variants={"positive_bounds": {"min_val": 0.5, "max_val": 2.25}},
    ),
    pointwise(
        "clamp",
        torch.clamp,
        options={"min": -1, "max": 2},
        with_neighbours=True,
        variants={
            "no_min": {"min": None},
            "no_max": {"max": None},
            "min_above_max": {"min": 2, "max": 1},
        },
        takes_integers=True,
    ),
    pointwise(
        "clamp_tensor",
        torch.clamp,
        *(X, Operand(high=0), Operand(low=0.5)),
        takes_integers=True,
    ),
    pointwise(
        "leaky_relu",
        fn.leaky_relu,
        options={"negative_slope": 0.2},
        variants={"steep": {"negative_slope": 1.5}, "negative_slope": {"negative_slope": -0.5}},
    ),
    pointwise("elu", fn.elu, with_neighbours=True, variants={"alpha": {"alpha": 2.5}}),
    pointwise("celu", fn.celu, variants={"alpha": {"alpha": 2.5}}),
    pointwise("selu", fn.selu),
    pointwise("gelu", fn.gelu, variants={"tanh": {"approximate": "tanh"}}),
    pointwise("sigmoid", torch.sigmoid),
    pointwise("silu", fn.silu),
    pointwise("hardsigmoid", fn.hardsigmoid, _WIDE),
    pointwise("hardswish", fn.hardswish, _WIDE),
    pointwise("softplus", fn.softplus, variants={"beta": {"beta": 2, "threshold": 1}}),
    Operator("prelu", fn.prelu, (X, per_channel()), ranks=from_rank(2)),
    Operator(
        "glu",
        fn.glu,
        keeps="glu.default",
        variants={"first_axis": {"dim": 0}},
        ranks=from_rank(1),
        fit=lambda shape: (*shape[:-1], shape[-1] + shape[-1] % 2),
    ),
    Operator("softmax", fn.softmax, options={"dim": -1}, variants=_AXES, long=(2, 4099)),
    Operator("log_softmax", fn.log_softmax, options={"dim": -1}, variants=_AXES, long=(2, 4099)),
)
