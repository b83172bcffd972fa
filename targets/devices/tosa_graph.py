"""Reads the structure of a TOSA graph, and makes its inner tensors into outputs."""

import struct
from collections.abc import Iterable
from typing import Any

# The place of `outputs` in the vtable of a TosaBasicBlock.
_OUTPUTS_SLOT = 12


def operator_outputs(graph: bytes) -> dict[int, str]:
    """Return the tensor that each operator makes, by its index. With control flow there is none."""
    if _root(graph).RegionsLength() > 1:
        return {}
    return {number: op.Outputs(0).decode() for number, op in enumerate(_operators(graph))}


def tensor_sources(graph: bytes) -> dict[str, list[str]]:
    """Return the tensors that each tensor is computed from, in the order of the operators."""
    return {
        op.Outputs(number).decode(): [op.Inputs(n).decode() for n in range(op.InputsLength())]
        for op in _operators(graph)
        for number in range(op.OutputsLength())
    }


def output_names(graph: bytes) -> list[str]:
    """Return the names of the graph's outputs."""
    block = _block(graph)
    return [block.Outputs(number).decode() for number in range(block.OutputsLength())]


def narrow_tensors(graph: bytes) -> set[str]:
    """Return the names of the tensors whose elements are booleans or integers of up to 32 bits."""
    from tosa.DType import DType

    block, narrow = _block(graph), (DType.BOOL, DType.INT8, DType.INT16, DType.INT32)
    tensors = map(block.Tensors, range(block.TensorsLength()))
    return {tensor.Name().decode() for tensor in tensors if tensor.Type() in narrow}


def with_outputs(graph: bytes, names: Iterable[str]) -> bytes:
    """Return `graph` with the tensors `names` as its outputs.

    A flatbuffer's offsets point forwards, so a new list at its end can take the old one's place.
    """
    table, texts = _block(graph)._tab, [name.encode() for name in names]
    data = bytearray(graph + bytes(-len(graph) % 4))

    def point_to_end(position: int) -> None:
        struct.pack_into("<I", data, position, len(data) - position)

    point_to_end(table.Pos + table.Offset(_OUTPUTS_SLOT))
    first = len(data) + 4
    data += struct.pack("<I", len(texts)) + bytes(4 * len(texts))
    for number, text in enumerate(texts):
        point_to_end(first + 4 * number)
        data += struct.pack("<I", len(text)) + text + bytes(4 - len(text) % 4)
    return bytes(data)


def _root(graph: bytes) -> Any:
    from tosa.TosaGraph import TosaGraph

    return TosaGraph.GetRootAs(graph)


def _block(graph: bytes) -> Any:
    return _root(graph).Regions(0).Blocks(0)


def _operators(graph: bytes) -> list[Any]:
    block = _block(graph)
    return list(map(block.Operators, range(block.OperatorsLength())))
