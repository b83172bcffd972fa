"""Converts between torch's tensors and the harness's plain values."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from harness.core.values import DTYPE_NAMES, NO_DATA, Spec, Value, Values

_SCALAR_DTYPES = {bool: "bool", int: "int64", float: "float64"}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_value(leaf: object) -> Value:
    if isinstance(leaf, torch.Tensor):
        if dtype_name(leaf.dtype) not in DTYPE_NAMES.values():
            raise TypeError(f"ExecuTorch has no tensors of {leaf.dtype}")
        dense = torch.empty(leaf.numel(), dtype=leaf.dtype).copy_(leaf.detach().reshape(-1))
        spec = Spec(dtype_name(leaf.dtype), tuple(leaf.shape), tuple(range(leaf.dim())))
        return Value(spec, dense.view(torch.uint8).numpy().tobytes())
    if type(leaf) in _SCALAR_DTYPES:
        dtype = _SCALAR_DTYPES[type(leaf)]
        return Value(Spec(dtype, (), (), "scalar"), np.array(leaf, dtype).tobytes())
    return NO_DATA


def to_values(tree: object) -> Values:
    return tuple(to_value(leaf) for leaf in leaves(tree))


def leaves(tree: object) -> list[Any]:
    """Nested tuples, lists and dicts, flattened in the order in which export flattens them."""
    return pytree.tree_leaves(tree)


def map_tensors(function: Any, tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, tree)


def with_leaves(tree: Any, new_leaves: list[Any]) -> Any:
    return pytree.tree_unflatten(new_leaves, pytree.tree_structure(tree))


def cloned(tree: Any) -> Any:
    """A module may change its inputs in place."""
    return map_tensors(lambda tensor: tensor.detach().clone(), tree)
