"""Has PyTorch take a graph's long sums in float64, and changes nothing else."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.lowering.graphs import operator_name
from harness.lowering.tensors import leaves, map_tensors

_SUMS = ("aten.conv", "aten.linear.", "aten.matmul.", "aten.bmm.", "aten.mm.", "aten.addmm.")


class Float64Sums(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = (args, kwargs or {})
        dtypes = {each.dtype for each in leaves(given) if isinstance(each, torch.Tensor)}
        if dtypes != {torch.float32} or not operator_name(function).startswith(_SUMS):
            return function(*given[0], **given[1])
        args, kwargs = map_tensors(torch.Tensor.double, given)
        return function(*args, **kwargs).float()
