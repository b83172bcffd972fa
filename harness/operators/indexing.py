"""Reads and writes by index or by mask."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as fn

from harness.operators.rows import MASK, X, aten, from_rank, overload, weight
from harness.traits.operators import Operand, Operator, Shape

_ROWS = 11
_SIZE_VARIES = dict.fromkeys(("in_place", "loop", "map", "scan"), "Its result has no fixed size")


def _indices(shape: Callable[[Shape], Shape], axis: int, **options: Any) -> Operand:
    """Describe int64 indices into one axis of the first operand."""
    return Operand(
        shape, dtype=torch.int64, is_control=True, below=lambda first: first[axis], **options
    )


def _int32(indices: Operand) -> Operand:
    return dataclasses.replace(indices, dtype=torch.int32)


def _put(
    x: torch.Tensor, rows: torch.Tensor, values: torch.Tensor, **options: bool
) -> torch.Tensor:
    return torch.index_put(x, (rows,), values, **options)


_PICKED = _indices(lambda shape: (4,), -1)
_PICKED_ROWS = _indices(lambda shape: (4,), 0, wraps=True)
_GATHERED = _indices(lambda shape: (*shape[:-1], 4), -1)
# Where a plain write names one place twice, PyTorch does not say which value stays.
_WRITTEN = _indices(lambda shape: (*shape[:-1], min(shape[-1], 2)), -1, is_distinct=True)
_WRITTEN_ROWS = _indices(lambda shape: (min(shape[0], 2),), 0, is_distinct=True)
_ROW_VALUES = Operand(lambda shape: (min(shape[0], 2), *shape[1:]))
# One index, since the U55 takes only those that make a slice.
_CONSTANT = Operand(lambda shape: (1,), dtype=torch.int32, low=1, high=2, is_weight=True)
_TOKENS = Operand(dtype=torch.int32, is_control=True, below=lambda first: _ROWS)

_index = functools.partial(Operator, shape=(5, 3, 7), ranks=from_rank(1), takes_integers=True)

OPERATORS = (
    _index("embedding", fn.embedding, (_TOKENS, weight(lambda shape: (_ROWS, 6))), shape=(3, 5)),
    _index("index_select", lambda x, at: torch.index_select(x, -1, at), (X, _int32(_PICKED))),
    _index(
        "index", lambda x, at: x[at], (X, _int32(dataclasses.replace(_PICKED_ROWS, wraps=False)))
    ),
    _index("index_from_the_end", lambda x, at: x[at], (X, _PICKED_ROWS), needs="int64_indices"),
    _index("gather", lambda x, at: x.gather(-1, at), (X, _GATHERED), needs="int64_indices"),
    _index(
        "gather_int32",
        lambda x, at: x.gather(-1, at),
        (X, _int32(_GATHERED)),
        shape=(5, 7),
        takes_traits=False,
        needs="gather",
    ),
    _index(
        "index_put",
        _put,
        (X, _int32(_WRITTEN_ROWS), _ROW_VALUES),
        variants={"accumulate": {"accumulate": True}},
    ),
    _index(
        "scatter",
        lambda x, at, values: x.scatter(-1, at, values),
        (X, _WRITTEN, Operand(_WRITTEN.shape)),
    ),
    _index(
        "scatter_add",
        lambda x, at, values: x.scatter_add(-1, at, values),
        (X, _GATHERED, Operand(_GATHERED.shape)),
        needs="scatter_add declined_by_arm",
    ),
    _index("masked_select", torch.masked_select, (X, MASK), is_core=False, without=_SIZE_VARIES),
    _index("masked_scatter", torch.masked_scatter, (X, MASK, X)),
    _index("nonzero", torch.nonzero, needs="nonzero declined_by_arm", without=_SIZE_VARIES),
    _index(
        "bucketize",
        lambda x, **options: torch.bucketize(x, torch.tensor([-1.0, 0, 0, 1.5]), **options),
        variants={"right": {"right": True, "out_int32": True}},
        is_core=False,
    ),
    overload(
        "bucketize_scalar",
        lambda x: aten.bucketize.Scalar(1.5, x.cumsum(0)),
        Operand(low=0, high=0.5),
        shape=(13,),
        is_core=False,
    ),
    overload("scatter_value", lambda x, at: x.scatter(-1, at, 2.5), X, _WRITTEN, needs="scatter"),
    overload("index_two_axes", lambda x, at: x[at, :, at], X, _PICKED_ROWS, needs="int64_indices"),
    overload(
        "repeat_interleave",
        lambda at: torch.repeat_interleave(at, output_size=6),
        # Some order of 0, 1, 2 and 3.
        _indices(lambda shape: shape, 0, is_distinct=True),
        shape=(4,),
        is_core=False,
    ),
    overload("index_by_constant", lambda x, at: x[:, at], X, _CONSTANT, needs="constant_indices"),
    overload(
        "index_select_by_constant",
        lambda x, at: x.index_select(1, at),
        X,
        _CONSTANT,
        needs="constant_indices",
    ),
    overload(
        "index_put_in_place",
        lambda x, rows, values: _put(-x, rows, values),
        *(X, _WRITTEN_ROWS, _ROW_VALUES),
        needs="cpu_kernel",
        writes_in_place=True,
    ),
)
