"""Turns a user's data files into torch tensors, and finds the tensors among arguments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.core.values import Value
from harness.finding.loading.entries import DataEntry, read_converted
from harness.graphs.model import Arguments
from harness.graphs.tensors import dtype_name, leaves, to_value, with_leaves


def describe(tensor: torch.Tensor) -> str:
    """Write a tensor's dtype and shape, as in `float32[1, 3]`."""
    return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"


def tensors_in(arguments: Arguments) -> list[torch.Tensor]:
    """List the tensors among the arguments, those in containers included."""
    return [leaf for leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)]


def with_tensors(arguments: Arguments, tensors: Sequence[torch.Tensor]) -> Arguments:
    """Replace the tensors among the arguments, in order."""
    supply = iter(tensors)
    new = [next(supply) if isinstance(x, torch.Tensor) else x for x in leaves(arguments)]
    replaced: Arguments = with_leaves(arguments, new)
    return replaced


def read_entries(paths: Sequence[Path]) -> list[DataEntry]:
    """Read every value in the files, in order. Raises UsageError as `read_converted` does."""
    return read_converted(paths, _as_tensor)


def tensor_value(tensor: torch.Tensor, where: str) -> Value:
    """Convert a tensor from the file `where`. Raises UsageError if no program could take it."""
    try:
        return to_value(_as_tensor(tensor, where))
    except TypeError as error:
        raise UsageError(f"{where} cannot be used: {error}. Convert it") from None


def _as_tensor(data: Any, where: str) -> torch.Tensor:
    if isinstance(data, torch.Tensor):
        if data.layout is not torch.strided or data.is_meta or data.is_nested:
            raise UsageError(f"{where} is no dense tensor with values. Save it as one")
        return data.detach()
    try:
        return torch.from_numpy(data.astype(data.dtype.newbyteorder("="), order="C", copy=False))
    except TypeError:
        raise UsageError(f"{where} holds {data.dtype}, which is no tensor's dtype") from None
