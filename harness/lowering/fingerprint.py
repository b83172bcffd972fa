"""Digests of what a program is made from: graphs, tensors and plain arguments."""

import dataclasses
import enum
import hashlib
import re
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from harness.graphs.fx import calls, operator_name
from harness.graphs.tensors import is_view, leaves, memory_of

# The toolchain's own operators. What any other does is in code that no digest covers.
_NAMESPACES = {
    *("aten", "prims", "quantized_decomposed", "higher_order", "operator", "torch", "math"),
    *("export", "torchao"),
}
# It only points at the source, so a moved line need not change the digest.
_IGNORED_META = {"stack_trace", "from_node", "seq_nr"}
# The packages whose dataclasses hold nothing but their fields.
_OUR_RECORDS = ("harness.core.", "harness.graphs.", "harness.references.", "harness.lowering.")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class OpaqueError(Exception):
    """A value may hold more than a digest can see."""


def digest(value: object) -> str:
    """Return a SHA-256 of `value`. Raises OpaqueError if it may hold more than can be seen."""
    hashed = hashlib.sha256()
    for part in _parts(value, {}):
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()


def _parts(value: object, storages: dict[int, int]) -> Iterator[str | bytes | memoryview]:
    if value is None or isinstance(value, bool | int | float | complex | str | torch.dtype):
        yield repr(value)
    elif isinstance(value, list | tuple | dict):
        yield f"{type(value).__name__} {len(value)}"
        for part in value.items() if isinstance(value, dict) else value:
            yield from _parts(part, storages)
    elif isinstance(value, bytes):
        yield from ("bytes", value)
    elif dataclasses.is_dataclass(value) and type(value).__module__.startswith(_OUR_RECORDS):
        yield type(value).__name__
        own = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
        yield from _parts(own, storages)
    elif type(value).__module__.startswith("torchao."):
        yield f"{type(value).__module__}.{type(value).__qualname__}"
        yield from _parts(_torchao_contents(value), storages)
    elif isinstance(value, torch.Tensor):
        yield from _tensor_parts(value, storages)
    elif isinstance(value, ExportedProgram):
        yield from _program_parts(value)
        weights = [value.state_dict, value.constants]
        yield from _parts(weights, storages)
        # A faulty back end may read the storage around a weight that is a slice.
        views = (own for own in leaves(weights) if isinstance(own, torch.Tensor) and is_view(own))
        for storage in {own.untyped_storage(): None for own in views}:
            yield memory_of(torch.empty(0, dtype=torch.uint8).set_(storage))
    else:
        raise OpaqueError


def _torchao_contents(value: Any) -> object:
    """Return all that is in one of torchao's tensor subclasses, or in a setting that it holds."""
    if is_traceable_wrapper_subclass(value):
        names, settings = value.__tensor_flatten__()
        return [_layout(cast(torch.Tensor, value)), {n: getattr(value, n) for n in names}, settings]
    if isinstance(value, enum.Enum):
        return value.name
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise OpaqueError


def _tensor_parts(
    tensor: torch.Tensor, storages: dict[int, int]
) -> Iterator[str | bytes | memoryview]:
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu
    if not ordinary or tensor.layout is not torch.strided or tensor.is_quantized:
        raise OpaqueError
    # A program stores tied weights once.
    shared = storages.setdefault(tensor.untyped_storage().data_ptr(), len(storages))
    yield f"{_layout(tensor)} {tensor.storage_offset()} {shared}"
    yield memory_of(tensor)


def _layout(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {tensor.shape} {tensor.stride()} {tensor.requires_grad}"


def _program_parts(program: ExportedProgram) -> Iterator[str]:
    if any(
        operator_name(node.target).partition(".")[0] not in _NAMESPACES
        for node in calls(program.graph_module)
    ):
        raise OpaqueError
    yield f"{program.graph_signature} {program.range_constraints} {program.call_spec}"
    for module in program.graph_module.modules():
        if not isinstance(module, GraphModule):
            continue
        yield module.code
        # Quantizers and partitioners select by the module that a node came from.
        for node in module.graph.nodes:
            for name in sorted(node.meta.keys() - _IGNORED_META):
                value = node.meta[name]
                text = _layout(value) if isinstance(value, torch.Tensor) else repr(value)
                yield f"{name} {_ADDRESS.sub('', text)}"
