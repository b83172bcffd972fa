"""Converts between torch's tensors and the harness's plain values."""

from typing import Any, cast

import numpy as np
import torch
from torch.utils import _pytree as pytree

from harness.core.values import DTYPE_NAMES, NO_DATA, Spec, Value, Values

_SCALAR_DTYPES = {bool: "bool", int: "int64", float: "float64"}


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's name without `torch.`, as a Spec holds it."""
    return str(dtype).removeprefix("torch.")


def memory_of(tensor: torch.Tensor) -> memoryview:
    """Return a tensor's elements in contiguous order, as bytes. It copies only if it must."""
    flat = tensor.detach().reshape(-1)
    is_plain = type(flat) is torch.Tensor and not (flat.is_conj() or flat.is_neg())
    if not (is_plain and flat.stride() == (1,)):
        flat = torch.empty(flat.numel(), dtype=flat.dtype).copy_(flat)
    return flat.view(torch.uint8).numpy().data


def to_value(leaf: object, *, in_file: bool = False) -> Value:
    """Convert a tensor or a number to a contiguous Value, and anything else to `NO_DATA`.

    With `in_file`, a large tensor is written to a temporary file, and not copied in memory.

    Raises:
        TypeError: ExecuTorch has no tensors of this dtype.
    """
    if isinstance(leaf, torch.Tensor):
        if dtype_name(leaf.dtype) not in DTYPE_NAMES.values():
            raise TypeError(f"ExecuTorch has no tensors of {leaf.dtype}")
        spec = Spec(dtype_name(leaf.dtype), tuple(leaf.shape), tuple(range(leaf.dim())))
        view = Value(spec, cast(bytes, memory_of(leaf)))
        return view.in_file() if in_file else view.in_memory()
    if type(leaf) in _SCALAR_DTYPES:
        dtype = _SCALAR_DTYPES[type(leaf)]
        return Value(Spec(dtype, (), (), "scalar"), np.array(leaf, dtype).tobytes())
    return NO_DATA


def from_value(value: Value) -> Any:
    """Convert a Value to a contiguous tensor or a number. One without data gives None."""
    if value.spec.kind != "tensor":
        return value.array.item() if value.spec.kind == "scalar" else None
    # As bytes, because NumPy and torch do not share every dtype.
    data = torch.from_numpy(np.frombuffer(bytearray(value.array.tobytes()), np.uint8))
    tensor = torch.empty(value.spec.shape, dtype=getattr(torch, value.spec.dtype))
    tensor.view(-1).view(torch.uint8).copy_(data)
    return tensor


def to_values(tree: object) -> Values:
    """Convert each of the `leaves` of `tree` with `to_value`."""
    return tuple(to_value(leaf) for leaf in leaves(tree))


def leaves(tree: object) -> list[Any]:
    """Flatten nested tuples, lists and dicts in the order in which export flattens them."""
    return pytree.tree_leaves(tree)


def map_tensors(function: Any, tree: Any) -> Any:
    """Return `tree` with `function` applied to each of its tensors."""
    return pytree.tree_map_only(torch.Tensor, function, tree)


def with_leaves(tree: Any, new_leaves: list[Any]) -> Any:
    """Return the structure of `tree`, filled with `new_leaves`."""
    return pytree.tree_unflatten(new_leaves, pytree.tree_structure(tree))


def cloned(tree: Any, *, keep_offset: bool = True) -> Any:
    """Return `tree` with detached copies of its tensors, which a module may then change.

    Each copy has the sizes, strides and storage offset of its original, since export reads them.
    `Tensor.clone` would make a slice contiguous.

    Args:
        tree: Nested tuples, lists and dicts.
        keep_offset: False starts each copy at offset 0. That suits the many rows of one data set,
            each of which would otherwise pickle with room for all the rows before it.
    """
    return map_tensors(lambda tensor: _clone(tensor.detach(), keep_offset), tree)


def filled_like(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return `values` in the shape of `tensor`, and in its layout unless its elements overlap."""
    keeps_layout = is_view(tensor) and not _may_overlap(tensor)
    blank = _clone(tensor.detach(), True) if keeps_layout else torch.empty_like(tensor)
    return blank.copy_(values.reshape(tensor.shape))


def is_view(tensor: torch.Tensor) -> bool:
    """Return whether a tensor is other than the whole of its storage, as a slice is."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu
    if not is_plain or tensor.layout is not torch.strided or tensor.is_quantized:
        return False
    if tensor.is_nested or tensor.numel() == 0:
        return False
    return tensor.nbytes != tensor.untyped_storage().nbytes() or _may_overlap(tensor)


def _may_overlap(tensor: torch.Tensor) -> bool:
    """Return whether two elements may share their memory, as after `expand` or `unfold`."""
    span = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False


def _clone(tensor: torch.Tensor, keep_offset: bool) -> torch.Tensor:
    if not is_view(tensor):
        return tensor.clone()
    offset = int(tensor.storage_offset()) if keep_offset else 0
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in axes)
    # NumPy's zeros take no memory until they are written, and the offset may be large.
    memory = torch.from_numpy(np.zeros((offset + span) * tensor.itemsize, np.uint8))
    memory.view(tensor.dtype)[offset:].copy_(tensor.as_strided((span,), (1,)))
    return tensor.new_empty(0).set_(memory.untyped_storage(), offset, tensor.shape, tensor.stride())
