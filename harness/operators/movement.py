"""Operators that move, repeat, pad or cast values, and compute nothing."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as fn

from harness.operators.rows import X, at_least, aten, from_rank, overload
from harness.traits.operators import Operand, Operator

_INNER: dict[str, dict[str, Any]] = {"inner_axis": {"dim": -3}}
_LAST = {"dim": -1}

_move = functools.partial(Operator, ranks=from_rank(1), takes_integers=True)


def _view(name: str, function: Callable[..., Any], **options: Any) -> Operator:
    """Describe an operator that Arm's partitioner takes only beside another."""
    return _move(name, function, with_neighbours=True, needs=f"{name} reshape", **options)


def _pad(name: str, mode: str, axes: int) -> Operator:
    return _move(
        f"{name}_pad{axes}d",
        functools.partial(fn.pad, pad=(1, 2, 2, 0, 1, 1)[: 2 * axes], mode=mode),
        shape=(2, 3, *(4, 5, 7)[-axes:]),
        ranks=(axes + 1, axes + 2),
        fit=at_least(3, axes),
        needs=f"{name}_pad",
        keeps=f"{name}_pad{axes}d.default",
        takes_traits=axes == 2,
    )


OPERATORS = (
    _view("view", lambda x: x.reshape(-1), ranks=from_rank(0)),
    _move("permute", lambda x: x.permute(-1, *range(x.dim() - 1)), with_neighbours=True),
    _view("unsqueeze", torch.unsqueeze, options=_LAST, variants=_INNER, ranks=from_rank(0)),
    _view("squeeze", lambda x: x.squeeze(-1), fit=lambda shape: (*shape[:-1], 1)),
    _view("expand", lambda x: x.expand(2, *x.shape), ranks=(0, 1, 2, 3, 4), shape=(3, 5, 7)),
    _view("clone", torch.clone, ranks=from_rank(0)),
    _view(
        "to_channels_last",
        lambda x: x.to(memory_format=torch.channels_last),
        ranks=(4,),
    ),
    _move("repeat", lambda x: x.repeat(2, *[1] * (x.dim() - 2), 3)),
    _move(
        "slice",
        aten.slice.Tensor,
        with_neighbours=True,
        options={"dim": -1, "start": 1, "end": -1},
        variants={
            **_INNER,
            "step": {"step": 2},
            "beyond_the_ends": {"start": -100, "end": 100, "step": 3},
        },
        fit=at_least(3),
    ),
    _move("select", torch.select, options={"dim": -1, "index": -1}, variants=_INNER),
    _move(
        "split",
        functools.partial(torch.split, split_size_or_sections=2),
        without={"dynamic": "Its number of outputs follows the size"},
        options=_LAST,
        variants=_INNER,
    ),
    _move(
        "cat",
        lambda *tensors, dim: torch.cat(tensors, dim),
        (X, X),
        options=_LAST,
        variants={**_INNER, "first_axis": {"dim": 0}},
    ),
    _move(
        "stack",
        lambda *tensors, dim: torch.stack(tensors, dim),
        (X, X),
        options=_LAST,
        variants=_INNER,
        keeps="stack.default",
    ),
    _move("flip", torch.flip, options={"dims": (-1,)}, variants={"two_axes": {"dims": (0, -2)}}),
    overload("flip_rows", lambda x: x.flip(2), shape=(1, 3, 5, 7)),
    _move(
        "roll",
        torch.roll,
        options={"shifts": (2, 3), "dims": (1, 2)},
        variants={"far_back": {"shifts": (-9,), "dims": (-1,)}, "flat": {"shifts": 4, "dims": ()}},
        ranks=from_rank(3),
        keeps="roll.default",
    ),
    _move("unfold", lambda x: x.unfold(-1, 3, 2), fit=at_least(3), shape=(3, 5, 7)),
    _move(
        "as_strided",
        lambda x: x.contiguous().as_strided((3, 4), (2, 1), 1),
        needs="as_strided declined_by_arm",
        fit=at_least(9),
        without=dict.fromkeys(("sliced", "map", "scan"), "Its offset counts from the storage"),
    ),
    _move(
        "diagonal",
        torch.diagonal,
        options={"dim1": -2, "dim2": -1},
        variants={"below": {"offset": -2}, "swapped": {"offset": 1, "dim1": -1, "dim2": 1}},
        ranks=from_rank(2),
    ),
    _move(
        "tril",
        torch.tril,
        variants={"above": {"diagonal": 2}, "below": {"diagonal": -1}},
        ranks=from_rank(2),
        needs="tril int64_mask",
        keeps="tril.default",
    ),
    _move(
        "pad",
        fn.pad,
        options={"pad": (1, 2)},
        variants={"value": {"pad": (0, 1, 2, 0, 1, 1), "value": 2}, "crop": {"pad": (-1, 2)}},
    ),
    *(_pad("reflection", "reflect", axes) for axes in (1, 2, 3)),
    *(_pad("replication", "replicate", axes) for axes in (1, 2, 3)),
    _move(
        "pixel_shuffle",
        lambda x: fn.pixel_shuffle(x, 2),
        ranks=from_rank(3),
        fit=lambda shape: (*shape[:-3], 4 * shape[-3], *shape[-2:]),
        keeps="pixel_shuffle.default",
    ),
    _move(
        "pixel_unshuffle",
        lambda x: fn.pixel_unshuffle(x, 2),
        ranks=from_rank(3),
        fit=lambda shape: (*shape[:-2], 2 * shape[-2], 2 * shape[-1]),
        without={"empty": "Eager PyTorch returns an empty input in its own shape"},
        keeps="pixel_unshuffle.default",
    ),
    _move("copy", lambda x, source: aten.copy(x, source), (X, X), ranks=from_rank(0)),
    _move(
        "slice_scatter",
        lambda x, part: torch.slice_scatter(x, part, -1, -4, None, 2),
        (X, Operand(lambda shape: (*shape[:-1], 2))),
        fit=at_least(4),
    ),
    _move(
        "select_scatter",
        lambda x, part: torch.select_scatter(x, part, -1, -1),
        (X, Operand(lambda shape: shape[:-1])),
        needs="select_scatter int64_mask",
        keeps="select_scatter.default",
    ),
    _move("to_float16", torch.Tensor.half, ranks=from_rank(0)),
    _move("to_bool", torch.Tensor.bool, ranks=from_rank(0)),
    overload("to_int32", torch.Tensor.int, Operand(low=-20, high=30)),
    overload("to_int8", lambda x: x.to(torch.int8), Operand(dtype=torch.int32, low=-99, high=99)),
    _view("alias", aten.alias_copy, takes_traits=False, keeps="alias_copy.default"),
    _view("detach", aten.detach_copy, takes_traits=False, keeps="detach_copy.default"),
    _view(
        "as_strided_whole", lambda x: aten.as_strided_copy(x, (6, 35), (35, 1)), takes_traits=False
    ),
    _view(
        "unfold_copy", lambda x: aten.unfold_copy(x, -1, 3, 2), shape=(3, 5, 7), takes_traits=False
    ),
    overload(
        "copy_in_place",
        lambda x, source: (x.clone().copy_(source), -x),
        X,
        X,
        with_neighbours=True,
        needs="copy",
    ),
    overload("constant_pad_nd", lambda x: aten.constant_pad_nd(x, (1, 2), 1.5)),
    overload("transpose", lambda x: aten.transpose_copy(x, 1, -1), keeps="transpose_copy.int"),
    overload("t", aten.t_copy, shape=(5, 7), keeps="t_copy.default"),
    overload("narrow", lambda x: aten.narrow_copy(x, -1, 2, 3), keeps="narrow_copy.default"),
    overload(
        "unbind",
        lambda x: aten.unbind_copy(x, 1),
        needs="unbind declined_by_arm",
        keeps="unbind_copy.int",
    ),
    overload("split_evenly", lambda x: aten.split_copy(x, 2, -1), keeps="split_copy.Tensor"),
    _view(
        "squeeze_one_axis",
        lambda x: aten.squeeze_copy.dim(x, 1),
        shape=(2, 1, 7),
        takes_traits=False,
        keeps="squeeze_copy.dim",
    ),
    overload(
        "copies_without_dim_order",
        lambda x: (x.half(), x.clone()),
        needs="cpu_kernel",
        skips_dim_order=True,
    ),
)
