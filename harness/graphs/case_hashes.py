"""Hashes of a case's module, inputs and options, by which `diff` tells that the case changed.

Results store them, so unlike the lowering cache's keys they leave out all that depends on the
machine or on ExecuTorch. They decide no verdict, and know an object of the user's by its class.
"""

import dataclasses
import enum
import hashlib
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.node import map_arg
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from harness.graphs.fx import operator_name
from harness.graphs.tensors import memory_of

_DIGITS = 12
_PLAIN = (int, float, complex, str, slice, enum.Enum, torch.dtype, torch.memory_format)


def short_hash(value: object) -> str:
    """Hash tensors, plain values, and the containers and etconform's dataclasses that hold them."""
    hashed = hashlib.sha256()
    for part in _parts(value):
        hashed.update(f"{part!a}".encode() if isinstance(part, str) else part)
    return hashed.hexdigest()[:_DIGITS]


def module_hash(programs: Iterable[ExportedProgram]) -> str:
    """Hash the operators, arguments, dynamic sizes and weights of a module's exported methods."""
    return short_hash(
        [
            [
                list(_calls(program)),
                list(map(str, program.range_constraints.values())),
                [*program.state_dict.values(), *program.constants.values()],
            ]
            for program in programs
        ]
    )


def _calls(program: ExportedProgram) -> Iterator[object]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            # Numbered, since renaming a layer changes nothing.
            numbers = {node: f"%{number}" for number, node in enumerate(module.graph.nodes)}
            for node in numbers:
                name = operator_name(node.target) if node.op == "call_function" else node.op
                yield name, map_arg((node.args, node.kwargs), numbers.__getitem__)


def _parts(value: object) -> Iterator[str | memoryview]:
    if value is None or isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, list | tuple | Mapping):
        yield f"{len(value)} items"
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(part)
    elif isinstance(value, torch.Tensor):
        yield from _tensor_parts(value)
    elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("harness."):
        # Without defaults, so that an option which a later release adds changes no hash.
        fields = [field for field in dataclasses.fields(value) if field.compare]
        given = ((field, getattr(value, field.name)) for field in fields)
        yield from _parts({field.name: own for field, own in given if not _is(own, field.default)})
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__)


def _is(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _tensor_parts(tensor: torch.Tensor) -> Iterator[str | memoryview]:
    yield f"{tensor.dtype} {list(tensor.shape)}"
    is_dense = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_quantized
    if is_traceable_wrapper_subclass(tensor):
        yield from _parts([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]])
    elif is_dense and type(tensor) in (torch.Tensor, torch.nn.Parameter):
        yield str(tensor.stride())
        yield memory_of(tensor)
