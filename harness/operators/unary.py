"""Pointwise functions of one operand."""

import math

import torch

from harness.operators.rows import overload, pointwise
from harness.traits.operators import Operand

_ABOVE_ZERO = Operand(low=0.25, high=4)
_WITHIN_ONE = Operand(low=-0.9, high=0.95)
_WIDE = Operand(low=-20, high=30)
_NOT_FINITE = Operand(edges=(math.nan, math.inf, -math.inf))

OPERATORS = (
    pointwise("abs", torch.abs, takes_integers=True),
    pointwise("neg", torch.neg, takes_integers=True),
    pointwise("sign", torch.sign, takes_integers=True),
    pointwise("ceil", torch.ceil, _WIDE),
    pointwise("floor", torch.floor, _WIDE),
    pointwise("round", torch.round, _WIDE),
    pointwise("trunc", torch.trunc, _WIDE),
    pointwise("sqrt", torch.sqrt, _ABOVE_ZERO),
    pointwise("rsqrt", torch.rsqrt, _ABOVE_ZERO),
    pointwise("reciprocal", torch.reciprocal, _ABOVE_ZERO),
    pointwise("exp", torch.exp),
    pointwise("expm1", torch.expm1),
    pointwise("log", torch.log, _ABOVE_ZERO),
    pointwise("log2", torch.log2, _ABOVE_ZERO),
    pointwise("log10", torch.log10, _ABOVE_ZERO),
    pointwise("log1p", torch.log1p, Operand(low=-0.5)),
    pointwise(
        "logit",
        torch.logit,
        Operand(low=0.05, high=0.9),
        variants={"eps": {"eps": 0.2}},
        keeps="logit.default",
    ),
    pointwise("sin", torch.sin),
    pointwise("cos", torch.cos),
    pointwise("tan", torch.tan, Operand(low=-1, high=1.2)),
    pointwise("asin", torch.asin, _WITHIN_ONE),
    pointwise("acos", torch.acos, _WITHIN_ONE),
    pointwise("atan", torch.atan),
    pointwise("sinh", torch.sinh),
    pointwise("cosh", torch.cosh),
    pointwise("tanh", torch.tanh),
    pointwise("asinh", torch.asinh),
    pointwise("acosh", torch.acosh, Operand(low=1.25, high=5)),
    pointwise("atanh", torch.atanh, _WITHIN_ONE),
    pointwise("erf", torch.erf),
    pointwise("erfinv", torch.erfinv, _WITHIN_ONE, is_core=False),
    pointwise("isnan", torch.isnan, _NOT_FINITE),
    pointwise("isinf", torch.isinf, _NOT_FINITE),
    overload(
        "fft_rfft",
        lambda x: torch.view_as_real(torch.fft.rfft(x)),
        shape=(3, 16),
    ),
    overload("view_as_real", torch.view_as_real, Operand(dtype=torch.complex64)),
    overload(
        "conj_physical",
        lambda x: torch.view_as_real(torch.ops.aten._conj_physical(x)),
        Operand(dtype=torch.complex64),
        is_core=False,
    ),
    overload(
        "fft_irfft", torch.fft.irfft, Operand(dtype=torch.complex64), needs="fft_rfft fft_irfft"
    ),
)
