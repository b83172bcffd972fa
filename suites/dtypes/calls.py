"""A way to call each overload in ExecuTorch's edge.yaml, with slots where dtypes vary."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Tensor:
    """Tensors in one group share a dtype; every combination of the groups' dtypes is a cell."""

    shape: tuple[int, ...] = (4, 6)
    low: float = -4
    high: float = 5
    group: int = 0
    optional: bool = False


@dataclass(frozen=True)
class Index:
    """Indices or a mask. Other dtypes than the usual one are tried beside float32 data only."""

    shape: tuple[int, ...]
    size: int
    usual: torch.dtype = torch.int64


@dataclass(frozen=True)
class Scalar:
    """Tried as a bool, an int and a float. The scalars of one call share their type."""

    values: tuple[bool, int, float] = (True, 3, 1.5)


@dataclass(frozen=True)
class Dtype:
    """A `dtype=` argument."""

    optional: bool = True


X, Y = Tensor(), Tensor(group=1)
CUBE, IMAGE = Tensor((2, 3, 4)), Tensor((1, 4, 4, 6))
UNIT, POSITIVE = Tensor(low=-1, high=1), Tensor(low=1, high=9)
DIVISOR = Tensor(low=1, high=4, group=1)
MASK = Index((4, 6), 2, torch.bool)
NUMBER = Scalar()

Call = dict[str, Any]


def _each(names: str, **arguments: Any) -> dict[str, Call]:
    return dict.fromkeys(names.split(), arguments)


def _with(overload: str, names: str) -> str:
    return " ".join(f"{name}.{overload}" for name in names.split())


_ARITHMETIC = "add sub mul ge gt le lt ne bitwise_and bitwise_or bitwise_xor"
_WINDOW = {"kernel_size": [2, 2], "stride": [2, 2]}

# Keyed by the arguments' names in the operator's schema.
CALLS: dict[str, Call] = {
    **_each("abs atan asinh bitwise_not ceil cos cosh elu erf exp floor gelu leaky_relu", self=X),
    **_each("logical_not neg relu round sigmoid sign sin sinh tanh isinf isnan", self=X),
    **_each("acos asin atanh tan", self=UNIT),
    **_each("acosh log reciprocal rsqrt sqrt", self=POSITIVE),
    "logit": {"self": Tensor(low=0, high=1)},
    **_each(_with("Scalar", f"{_ARITHMETIC} div eq fmod remainder rsub"), self=X, other=NUMBER),
    **_each(_with("Tensor", _ARITHMETIC), self=X, other=Y),
    **_each("logical_and logical_or logical_xor minimum", self=X, other=Y),
    **_each("div.Tensor floor_divide fmod.Tensor remainder.Tensor", self=X, other=DIVISOR),
    "div.Tensor_mode": {"self": X, "other": DIVISOR, "rounding_mode": "floor"},
    "pow.Tensor_Scalar": {"self": Tensor(low=0, high=4), "exponent": NUMBER},
    "pow.Tensor_Tensor": {
        "self": Tensor(low=1, high=4),
        "exponent": Tensor(low=0, high=3, group=1),
    },
    "clamp": {"self": X, "min": Scalar((False, 1, 0.5)), "max": NUMBER},
    "hardtanh": {"self": X, "min_val": Scalar((False, 1, 0.5)), "max_val": NUMBER},
    "glu": {"self": X},
    **_each("_softmax _log_softmax", self=X, dim=1, half_to_float=False),
    # Reductions.
    "any": {"self": X},
    **_each("amax amin", self=X, dim=[0]),
    **_each("argmax argmin max.dim min.dim", self=X, dim=0),
    **_each("mean.dim sum.dim_IntList", self=Tensor(low=0), dim=[0], dtype=Dtype()),
    "cumsum": {"self": Tensor(low=0), "dim": 0, "dtype": Dtype()},
    "var.dim": {"self": X, "dim": [1]},
    # Products, pools and norms.
    "mm": {"self": X, "mat2": Tensor((6, 3), group=1)},
    "bmm": {"self": CUBE, "mat2": Tensor((2, 4, 3), group=1)},
    "addmm": {"self": Tensor((3,), group=1), "mat1": X, "mat2": Tensor((6, 3))},
    "convolution": {
        "input": IMAGE,
        "weight": Tensor((2, 4, 2, 2)),
        "bias": Tensor((2,), group=1, optional=True),
        **{"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]},
        **{"transposed": False, "output_padding": [0, 0], "groups": 1},
    },
    **_each("avg_pool2d max_pool2d_with_indices", self=IMAGE, **_WINDOW),
    "native_layer_norm": {
        "input": X,
        "normalized_shape": [6],
        **dict.fromkeys(("weight", "bias"), Tensor((6,), group=1, optional=True)),
        "eps": 1e-5,
    },
    # Making tensors.
    "arange": {"end": Scalar((True, 5, 4.5)), "dtype": Dtype()},
    "arange.start_step": {"start": 1, "end": Scalar((True, 9, 8.5)), "step": 2, "dtype": Dtype()},
    "full": {"size": [2, 3], "fill_value": NUMBER, "dtype": Dtype()},
    "full_like": {"self": X, "fill_value": NUMBER},
    "ones": {"size": [2, 3], "dtype": Dtype()},
    "scalar_tensor": {"s": NUMBER, "dtype": Dtype()},
    "fill.Scalar": {"self": X, "value": NUMBER},
    "fill.Tensor": {"self": X, "value": Tensor((), low=1, group=1)},
    # Casts. A negative float has no defined value as an unsigned integer.
    "_to_copy": {"self": Tensor(low=0), "dtype": Dtype(optional=False)},
    "copy": {"self": X, "src": Tensor(low=0, group=1)},
    # Moving data.
    **_each("alias_copy clone detach_copy lift_fresh_copy t_copy tril", self=X),
    "as_strided_copy": {"self": X, "size": [3, 2], "stride": [2, 5], "storage_offset": 1},
    **_each("cat stack", tensors=[X, Y]),
    "constant_pad_nd": {"self": X, "pad": [1, 2], "value": NUMBER},
    "expand_copy": {"self": Tensor((1, 6)), "size": [3, 6]},
    "permute_copy": {"self": CUBE, "dims": [2, 0, 1]},
    "pixel_shuffle": {"self": IMAGE, "upscale_factor": 2},
    "repeat": {"self": X, "repeats": [2, 1]},
    "select_copy.int": {"self": X, "dim": 0, "index": -1},
    "select_scatter": {"self": X, "src": Tensor((6,), low=0, group=1), "dim": 0, "index": 1},
    "slice_copy.Tensor": {"self": X, "dim": 1, "start": 1, "end": 6, "step": 2},
    "slice_scatter": {
        "self": X,
        "src": Tensor((2, 6), low=0, group=1),
        "dim": 0,
        "start": 1,
        "end": 3,
    },
    "split_copy.Tensor": {"self": X, "split_size": 3},
    "split_with_sizes_copy": {"self": X, "split_sizes": [1, 3]},
    "squeeze_copy.dim": {"self": Tensor((4, 1, 6)), "dim": 1},
    "squeeze_copy.dims": {"self": Tensor((1, 4, 1, 6)), "dim": [0, 2]},
    "transpose_copy.int": {"self": CUBE, "dim0": 0, "dim1": 2},
    "unbind_copy.int": {"self": Tensor((2, 9))},
    "unsqueeze_copy": {"self": X, "dim": 1},
    "view_copy": {"self": X, "size": [3, 8]},
    # Indexing.
    "embedding": {"weight": X, "indices": Index((5,), 4)},
    "index.Tensor": {"self": X, "indices": [Index((5,), 4)]},
    # One index, since the order in which repeated ones are written is not defined.
    "index_put": {"self": X, "indices": [Index((1,), 4)], "values": Tensor((6,), group=1)},
    "index_select": {"self": X, "dim": 0, "index": Index((5,), 4)},
    "masked_fill.Scalar": {"self": X, "mask": MASK, "value": NUMBER},
    "nonzero": {"self": X},
    "scatter_add": {"self": X, "dim": 0, "index": Index((3, 6), 4), "src": Tensor((3, 6), group=1)},
    "where.self": {"condition": MASK, "self": X, "other": Y},
}

LEFT_OUT = {
    "empty.memory_format": "Its values are undefined, so there is nothing to compare",
    "zeros": "Its answer cannot be told from a program that wrote zeros and did nothing else",
}
