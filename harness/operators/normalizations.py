"""Normalizations, with their parameters."""

from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional as fn

from harness.operators.rows import X, at_least, aten, from_rank, overload, per_channel, weight
from harness.traits.operators import Operator

_EPS = {"eps": {"eps": 0.5}}
_GAIN, _SHIFT = per_channel(0.5, 2), per_channel()


def _batch_norm(x: torch.Tensor, *parameters: torch.Tensor, eps: float = 1e-5) -> torch.Tensor:
    mean, variance, gain, shift = parameters
    return fn.batch_norm(x, mean, variance, gain, shift, eps=eps)


def _layer_norm(
    x: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor, eps: float = 1e-5
) -> torch.Tensor:
    return fn.layer_norm(x, x.shape[-1:], gain, shift, eps)


def _group_norm(
    x: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor, groups: int = 2, eps: float = 1e-5
) -> torch.Tensor:
    return fn.group_norm(x, groups, gain, shift, eps)


def _batch_statistics(x: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> Any:
    return aten._native_batch_norm_legit.no_stats(x, gain, shift, True, 0.1, 1e-5)[0]


OPERATORS = (
    Operator(
        "batch_norm",
        _batch_norm,
        (X, _SHIFT, _GAIN, _GAIN, _SHIFT),
        needs="batch_norm unfused",
        variants=_EPS,
        ranks=from_rank(2),
    ),
    overload(
        "batch_norm_with_buffers",
        _batch_norm,
        *(X, replace(_SHIFT, is_buffer=True), replace(_GAIN, is_buffer=True), _GAIN, _SHIFT),
        needs="batch_norm unfused",
    ),
    Operator(
        "batch_norm_of_batch",
        _batch_statistics,
        (X, _GAIN, _SHIFT),
        ranks=from_rank(2),
        # PyTorch's own layer refuses statistics of one value.
        fit=at_least(4),
        long=(2, 2, 2051),
    ),
    Operator(
        "layer_norm",
        _layer_norm,
        (X, weight(lambda shape: shape[-1:], 0.5, 2), weight(lambda shape: shape[-1:])),
        variants=_EPS,
        ranks=from_rank(1),
        long=(2, 4099),
    ),
    Operator(
        "group_norm",
        _group_norm,
        (X, _GAIN, _SHIFT),
        variants={**_EPS, "one_group": {"groups": 1}},
        ranks=from_rank(2),
        fit=lambda shape: (shape[0], shape[1] + shape[1] % 2, *shape[2:]),
        long=(1, 2, 4099),
    ),
    overload("layer_norm_of_two_axes", lambda x: fn.layer_norm(x, (5, 7)), needs="layer_norm"),
    overload(
        "dropout", lambda x: aten.native_dropout(x, 0.5, False)[0], keeps="native_dropout.default"
    ),
)
