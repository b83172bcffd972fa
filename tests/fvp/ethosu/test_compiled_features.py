"""Graphs made to reach one feature each. The listing proves that the stream uses it."""

import re

import numpy as np
import pytest
import tosa_serializer as ts

from fvp.ethosu import execute
from fvp.ethosu.blob import Blob
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.listing import disassemble
from tests.fvp.ethosu import kernel_layers, layers
from tests.fvp.ethosu.toolchain import (
    U55,
    U85,
    Configuration,
    assert_bit_exact,
    compile_graph,
    reference,
)
from tests.fvp.ethosu.tosa_graph import PROPAGATE, Graph

on_both = pytest.mark.parametrize("npu", [U55, U85], ids=str)


def listing(graph, npu, *options):
    return "\n".join(disassemble(assert_bit_exact(graph, npu, options)))


def convolve(g, x, weights):
    pad = [weights.shape[axis] // 2 for axis in (1, 1, 2, 2)]
    shape = (*x.shape[:3], len(weights))
    return kernel_layers.weighted(g, "CONV2D", x, weights, shape, pad, [1, 1], [1, 1])


@pytest.mark.parametrize("npu", [U55, U85, Configuration("u55", 32)], ids=str)
def test_cascade_through_rolling_buffers(npu):
    g = Graph()
    x = g.input((1, 48, 32, 3), "int8")
    for channels in (32, 48, 4):
        x = convolve(g, x, g.random((channels, 3, 3, x.shape[3]), "int8", -127))
    assert re.search(r"and r1\+\w+ from \(\d+, 0\)", listing(g.output(x), npu, "--optimise=Size"))


def test_fast_scratch_is_sized_from_the_stream():
    g = Graph()
    x = convolve(g, g.input((1, 8, 8, 16), "int8"), g.random((32, 3, 3, 16), "int8", -127))
    g.output(convolve(g, x, g.random((8, 3, 3, 32), "int8", -127)))
    dedicated = assert_bit_exact(g, Configuration("u85", 256, "Dedicated_Sram"))
    assert Delegate(dedicated).fast_scratch_bytes >= 8 * 8 * 32
    assert Delegate(compile_graph(g, U85)).fast_scratch_bytes == 0


@pytest.mark.parametrize("macs", [128, 256, 512, 1024, 2048])
@pytest.mark.parametrize(
    ("values", "bits"),
    [([-90, -3, 5, 127], 2), (range(-120, 121, 17), 4), (range(-127, 128), 8)],
    ids=["2-bit", "4-bit", "raw"],
)
def test_fast_weight_codec(macs, values, bits):
    g = Graph()
    weights = g.rng.choice(values, (128, 1, 1, 256)).astype("int8")
    g.output(convolve(g, g.input((1, 1, 1, 256), "int8"), weights))
    text = listing(g, Configuration("u85", macs, "Sram_Only"))
    sizes = re.findall(r"weights +(\d+) bytes at \S+ fast codec", text)
    assert sum(int(size) - 32 for size in sizes) == weights.size * bits // 8


def test_fast_weight_codec_with_an_adjusted_range():
    g = Graph()
    operands = [
        g.input((1, 1, 1, 256), "int8"),
        g.constant(g.random((128, 1, 1, 256), "int8"), "int8"),
        g.constant(np.zeros(128), "int32"),
        g.constant([0], "int8"),
        g.constant([-40], "int8"),
    ]
    attributes = [0] * 4, [1, 1], [1, 1], False, ts.DType.INT32
    g.output(g.op("CONV2D", operands, (1, 1, 1, 128), "int32", *attributes))
    assert "fast codec" in listing(g, Configuration("u85", 256, "Sram_Only"))


@pytest.mark.parametrize("macs", [128, 256, 512, 1024, 2048])
@pytest.mark.parametrize(
    ("type", "shape", "traversal"),
    [
        ("int8", (70, 1, 3, 256), "depth_first"),
        ("int16", (70, 1, 1, 40), "depth_first"),
        ("int8", (40, 3, 3, 12), "part_kernel_first"),
        ("int16", (40, 3, 3, 12), "part_kernel_first"),
    ],
    ids=str,
)
def test_sparse_weights(macs, type, shape, traversal):
    g = Graph()
    weights = g.random(shape, "int8", -127) * np.tile([1, 0, 0, 1], shape[3] // 4).astype("int8")
    g.output(convolve(g, g.input((1, 16, 16, shape[3]), type), weights))
    assert f"2:4 sparse, {traversal}" in listing(g, Configuration("u85", macs))


@on_both
def test_double_rounding_differs_from_single_and_is_exact(npu):
    graphs = []
    for double in (False, True):
        g = Graph()
        x = g.given(np.arange(-(2**15), 2**15, dtype="int16").reshape(1, 64, 64, 16))
        graphs.append(g.output(g.rescale(x, "int16", 0.0371, double=double)))
    assert (reference(graphs[0])[0] != reference(graphs[1])[0]).any()
    assert "rounding natural" in listing(graphs[0], npu)
    assert "rounding double" in listing(graphs[1], npu)


@on_both
def test_unsigned_data(npu):
    g = Graph()
    x = g.rescale(g.input((1, 4, 5, 6), "int8"), "int8", 0.8, (128, 3), unsigned=(True, False))
    g.output(x, g.rescale(x, "int8", 1.1, (3, 128), unsigned=(False, True)))
    assert "uint8" in listing(g, npu)


@pytest.mark.parametrize(("axis", "name"), [(1, "H"), (2, "W"), (3, "C")])
def test_reverse(axis, name):
    g = Graph()
    g.output(g.unary("REVERSE", g.input((1, 5, 6, 37), "int16"), axis))
    assert f"reversed along {name}" in listing(g, U85)


@pytest.mark.parametrize("order", ["WHC", "HCW", "WCH", "CHW", "CWH"])
def test_transpose(order):
    g = Graph()
    x, axes = g.input((5, 6, 37), "int8"), ["HWC".index(axis) for axis in order]
    g.output(g.op("TRANSPOSE", [x], [x.shape[axis] for axis in axes], "int8", axes))
    assert f"transposed to {order}" in listing(g, U85)


def test_minimum_pool():
    g = Graph()
    g.output(g.op("REDUCE_MIN", [g.input((3, 9, 20), "int32")], (3, 1, 20), "int32", 1, PROPAGATE))
    assert "pool min" in listing(g, U85)


def test_argmax_takes_the_first_of_equal_values():
    g = Graph()
    g.output(g.op("ARGMAX", [g.input((3, 300, 5), "int16", -3, -1)], (3, 5), "int32", 1, PROPAGATE))
    assert "pool argmax_x" in listing(g, U85)


def test_cast_to_boolean():
    g = Graph()
    g.output(g.unary("CAST", g.input((4, 30), "int16", -1, 1), type="bool"))
    assert "elementwise not_equal" in listing(g, U85)


def test_unclamped_u85_results_wrap():
    g = Graph()
    g.output(g.multiply(g.input((4, 30), "int32"), g.input((4, 30), "int32")))
    assert "no clamp" in listing(g, U85)


def test_wide_stride_keeps_the_accumulators():
    g = Graph()
    x, weights = g.input((1, 13, 13, 5), "int8"), g.random((8, 3, 3, 5), "int8", -127)
    g.output(kernel_layers.weighted(g, "CONV2D", x, weights, (1, 4, 4, 8), [1] * 4, [4, 4], [1, 1]))
    text = listing(g, U85)
    assert "from previous" in text and "none: the accumulators are kept" in text


def test_upscaling_with_zeros():
    g = Graph()
    x, weights = g.input((1, 5, 6, 4), "int8"), g.random((8, 3, 3, 4), "int8", -127)
    g.output(
        kernel_layers.weighted(g, "TRANSPOSE_CONV2D", x, weights, (1, 11, 13, 8), [0] * 4, [2, 2])
    )
    assert "upscaled with zeros" in listing(g, U55)


@pytest.mark.parametrize("layer", [layers.gather, layers.scatter], ids=["gather", "scatter"])
def test_indexed_dma_over_several_planes(layer):
    g = Graph(3)
    g.output(layer(g, g.input((2, 3, 4, 5), "int16")))
    assert re.search(rf"dma_start {layer.__name__}\n +size +2x", listing(g, U85))


@pytest.mark.parametrize("condition", [False, True])
def test_conditional(condition):
    g = Graph()
    x = g.input((4, 5), "int32", -1000, 1000)
    operands = [g.given(np.array([condition])), x]
    g.output(g.op("COND_IF", operands, x.shape, x.type, "then", "else"))
    g.subgraph("then", [x], lambda x: [g.binary("ADD", x, x)])
    g.subgraph("else", [x], lambda x: [g.multiply(x, x)])
    assert "if the last result is true" in listing(g, U85)


@pytest.mark.parametrize("count", [0, 1, 7])
def test_loop(count):
    g = Graph()
    state = [g.given(np.array([count], "int32")), g.input((4, 5), "int32", -1000, 1000)]
    results = [(tensor.shape, tensor.type) for tensor in state]
    g.output(*g.multi_op("WHILE_LOOP", state, results, "condition", "body"))

    def condition(left, _):
        return [g.binary("GREATER", left, g.constant([0], "int32"), type="bool")]

    def body(left, x):
        return [g.binary("SUB", left, g.constant([1], "int32")), g.binary("ADD", x, x)]

    g.subgraph("condition", state, condition)
    g.subgraph("body", state, body)
    assert "branch to" in listing(g, U85)


def test_cop2_with_separate_input_and_output_regions():
    g = Graph()
    g.output(g.clamp(g.input((1, 2, 3, 4), "int8"), -9, 9))
    blob = Blob(compile_graph(g, U85, ["--separate-io-regions", "--cop-format=COP2"]))
    regions = {3: bytearray(g.input_values[0].tobytes()), 4: bytearray(24)}
    execute(blob.block("cmd_data"), regions)
    assert regions[4] == reference(g)[0].tobytes()
