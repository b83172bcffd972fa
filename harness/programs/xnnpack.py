"""Reads an XNNPACK delegate's graph: its arithmetic, its edges' scales and its named weights."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

from harness.programs.flatbuffer import Flatbuffer, FlatbufferTable
from harness.programs.program import Arithmetic, Delegate, Quantization
from harness.programs.tensors import quantization_of

_HEADER, _GRAPH_EXTENT_POSITION = b"XH00", 10
# Fields of the tables XNNGraph and XNNTensorValue.
_NODES, _VALUES, _CONSTANT_DATA = 1, 2, 8
_DATATYPE, _CONSTANT_INDEX, _EXTERNAL_ID, _FLAGS, _ID = 0, 3, 4, 5, 6
_IS_INPUT, _IS_OUTPUT = 1, 2
# Members of the unions XValueUnion and XNNQuantParams.
_QUANTIZED_VALUE, _PER_TENSOR, _PER_TOKEN = 2, 2, 3
# The nodes that convert or only move data, by their place in XNodeUnion, with the field that
# holds their input. The next field holds their output.
_CONVERT, _TRANSPOSE, _RESHAPE, _COPY = 18, 5, 20, 46
_INPUT_FIELDS = {_CONVERT: 0, _TRANSPOSE: 2, _RESHAPE: 2, _COPY: 0}
_MAX_MOVES = 8
# All the members of XNodeUnion, in order.
_NODE_NAMES = (
    "Add FullyConnected Softmax Sigmoid StaticTranspose Clamp Conv2d Div StaticResizeBilinear2D "
    "StaticConstantPad AvgPooling2d Minimum DepthwiseConv2d MaxPooling2d Multiply Subtract Floor "
    "Convert GlobalAvgPooling2d StaticReshape ArgMaxPooling2d SquareRoot Ceiling Hardswish "
    "LeakyReLU Maximum Negate Square ELU Abs PReLU Concatenate2 Concatenate3 Concatenate4 "
    "StaticSlice ScaledDotProductAttention BatchMatrixMultiply Concatenate5 ConvTranspose2d "
    "ReciprocalSquareRoot Log Gelu Tanh Exp Sin Copy Cos ApproxGelu "
)
# Members of XNNDatatype.
_FLOAT16, _INTEGER_DTYPES = 2, {3: "int8", 4: "uint8"}


def read_xnnpack(delegate: Delegate) -> Delegate:
    """Return `delegate` with what its graph says. Raises FormatError if that cannot be read."""
    graph = _graph(delegate)
    arithmetic, scales, externals = set(), {}, {}
    has_quantized = False
    for entry in graph.tables(_VALUES):
        is_quantized = entry.integer(0, "B") == _QUANTIZED_VALUE
        has_quantized |= is_quantized
        outer = entry.table(1)
        value = outer.table(0) if is_quantized else outer
        identifier, datatype = value.integer(_ID, "I"), value.integer(_DATATYPE, "h")
        if (flags := value.integer(_FLAGS, "I")) & (_IS_INPUT | _IS_OUTPUT):
            externals[value.integer(_EXTERNAL_ID, "I")] = identifier, bool(flags & _IS_OUTPUT)
        kind = outer.integer(1, "B") if is_quantized else None
        if datatype == _FLOAT16:
            arithmetic.add(Arithmetic.FLOAT16)
        elif kind == _PER_TOKEN:
            arithmetic.add(Arithmetic.DYNAMIC)
        elif kind == _PER_TENSOR and not value.integer(_CONSTANT_INDEX, "I"):
            arithmetic.add(Arithmetic.INT8)
            numbers = outer.table(2).real(0, "f"), outer.table(2).integer(1, "i")
            if found := quantization_of(*numbers, _INTEGER_DTYPES.get(datatype)):
                scales[identifier] = found
    if has_quantized and arithmetic <= {Arithmetic.FLOAT16}:
        arithmetic.add(Arithmetic.WEIGHT_ONLY)
    keys = (constant.text(2) for constant in graph.tables(_CONSTANT_DATA))
    return dataclasses.replace(
        delegate,
        is_understood=True,
        arithmetic=frozenset(arithmetic),
        data_keys=tuple(dict.fromkeys(filter(None, keys))),
        edges=_edges(graph, externals, scales) if scales else {},
    )


def node_names(delegate: Delegate) -> list[str]:
    """Name the kind of each node in the delegate's graph. Raises FormatError."""
    known = dict(enumerate(_NODE_NAMES.split(), 1))
    kinds = (node.integer(0, "B") for node in _graph(delegate).tables(_NODES))
    return [known.get(kind, f"node of kind {kind}") for kind in kinds]


def _graph(delegate: Delegate) -> FlatbufferTable:
    buffer = Flatbuffer(delegate.blob)
    if delegate.blob[4:8] == _HEADER:
        buffer = Flatbuffer(buffer.view(*buffer.integers("I", _GRAPH_EXTENT_POSITION, 2)))
    return buffer.root("XN01")


def _edges(
    graph: FlatbufferTable,
    externals: Mapping[int, tuple[int, bool]],
    scales: Mapping[int, Quantization],
) -> dict[int, Quantization]:
    """Follow each argument inwards, past nodes that compute nothing, to a quantized value."""
    backwards: dict[int, list[int]] = defaultdict(list)
    forwards: dict[int, list[int]] = defaultdict(list)
    for node in graph.tables(_NODES):
        if (field := _INPUT_FIELDS.get(node.integer(0, "B"))) is not None:
            source, result = (node.table(1).integer(n, "I") for n in (field, field + 1))
            backwards[result].append(source)
            forwards[source].append(result)
    edges = {}
    # A call passes its arguments in the order of their external ids.
    for position, (_, (identifier, is_output)) in enumerate(sorted(externals.items())):
        links = backwards if is_output else forwards
        for _ in range(_MAX_MOVES):
            if identifier not in scales and len(links[identifier]) == 1:
                identifier = links[identifier][0]
        if identifier in scales:
            edges[position] = scales[identifier]
    return edges
