"""Graphs that Vela miscompiles. The random graphs avoid the common ones.

Each test shows the fault in the command stream itself, so that it cannot be the emulator's, and
that running the stream exposes it. One that fails because Vela was mended can go, together with
its exception in the random graphs.
"""

import re

import numpy as np
import pytest
import tosa_serializer as ts
from ethosu.vela import api
from ethosu.vela.architecture_features import Accelerator, create_default_arch
from ethosu.vela.register_command_stream_util import calc_blockdep

from fvp.ethosu import StreamError
from fvp.ethosu.listing import disassemble
from tests.fvp.ethosu import kernel_layers, layers
from tests.fvp.ethosu.random_graphs import random_graph
from tests.fvp.ethosu.toolchain import (
    U55,
    U85,
    VELA_5_1,
    assert_bit_exact,
    compile_graph,
    emulate,
    reference,
)
from tests.fvp.ethosu.tosa_graph import PROPAGATE, Graph

since_5_2 = pytest.mark.skipif(VELA_5_1, reason="Vela 5.1 compiles this correctly")


def miscompiled(graph, npu, *options):
    """Requires a wrong result, and returns the listing."""
    blob = compile_graph(graph, npu, options)
    assert (emulate(graph, blob)[-1] != reference(graph)[-1]).any()
    return "\n".join(disassemble(blob))


def addresses(label, listing):
    return [int(address, 16) for address in re.findall(rf"\n +{label} .*? at r1\+(\w+)", listing)]


def conv(g, x, weights, shape, pad=(0, 0, 0, 0), stride=1):
    zero = g.constant([0], "int8")
    operands = [x, weights, g.constant(np.zeros(shape[3]), "int32"), zero, zero]
    attributes = list(pad), [stride] * 2, [1, 1], False, ts.DType.INT32
    return g.op("CONV2D", operands, shape, "int32", *attributes)


@pytest.mark.parametrize("npu", [U55, U85], ids=str)
def test_slice_before_a_batched_convolution_loses_the_padding(npu):
    g = Graph()
    x = g.slice(g.input((2, 9, 9, 4), "int8"), (0, 0, 0, 0), (2, 8, 8, 4))
    weights = g.constant(g.random((4, 3, 3, 4), "int8", -127), "int8")
    g.output(g.rescale(conv(g, x, weights, (2, 3, 3, 4), (1, 0, 1, 0), 3), "int8", 0.002))
    assert "padding top 0 left 0 bottom 1 right 1" in miscompiled(g, npu)


def test_slice_before_a_transposed_convolution_loses_its_offset():
    g = Graph()
    x = g.slice(g.input((1, 4, 8, 1), "int8"), (0, 0, 3, 0), (1, 4, 5, 1))
    weights = g.random((2, 3, 3, 1), "int8", -127)
    g.output(
        kernel_layers.weighted(g, "TRANSPOSE_CONV2D", x, weights, (1, 9, 11, 2), [0] * 4, [2, 2])
    )
    listing = miscompiled(g, U85)
    start = int(re.search(r"input 0: .* at r1\+(\w+)", listing)[1], 16)
    assert addresses("input", listing)[0] == start


def test_input_weights_get_one_scale_for_all_channels():
    g = Graph()
    sums = conv(g, g.input((1, 3, 3, 8), "int8"), g.input((2, 1, 1, 8), "int8"), (1, 3, 3, 2))
    g.output(g.rescale(sums, "int8", [0.001, 0.003]))
    assert "per channel" not in miscompiled(g, U85)


def test_batched_average_pool_writes_its_second_image_outside_the_buffer():
    g = Graph()
    x, zero = g.input((2, 9, 9, 16), "int8"), g.constant([0], "int8")
    attributes = [9, 9], [1, 1], [4] * 4, ts.DType.INT32
    g.output(g.op("AVG_POOL2D", [x, zero, zero], x.shape, "int8", *attributes))
    with pytest.raises(StreamError, match="POOL: writes bytes"):
        emulate(g, compile_graph(g, U85))


def test_kept_accumulators_are_shared_by_two_ranges_of_channels():
    g = Graph()
    weights = g.constant(g.random((48, 3, 3, 15), "int8", -127), "int8")
    sums = conv(g, g.input((1, 5, 5, 15), "int8"), weights, (1, 2, 2, 48), [1] * 4, 4)
    blob = compile_graph(g.output(g.rescale(sums, "int8", 0.001)), U85._replace(macs=2048))
    # No register says where in the accumulators the second range would start.
    depths = re.findall(r"accumulate +2x2x(\d+).* from previous", "\n".join(disassemble(blob)))
    assert depths[:4] == ["48", "16", "32", "48"]
    with pytest.raises(StreamError, match="keeps accumulators of shape"):
        emulate(g, blob)


def test_dilated_kernel_with_a_wide_stride_gets_padding_inside_the_image():
    g = Graph()
    x, weights = g.input((1, 40, 10, 3), "int16"), g.random((7, 3, 3, 3), "int8", -127)
    g.output(
        kernel_layers.weighted(g, "CONV2D", x, weights, (1, 14, 3, 7), [5, 1, 1, 0], [3, 4], [3, 1])
    )
    # Only the upper half of the output has top padding, and it ends far from the bottom.
    assert "padding top 1 left 1 bottom 1" in miscompiled(g, U85)


@since_5_2
def test_fused_rescale_keeps_the_narrow_clamp():
    g = Graph()
    attributes = [2, 2], [2, 2], [0] * 4, PROPAGATE
    x = g.op("MAX_POOL2D", [g.input((1, 4, 4, 3), "int8")], (1, 2, 2, 3), "int8", *attributes)
    g.output(g.rescale(x, "int32", 50.0))
    assert re.search(r"clamp -128\.\.127\n +output +2x2x3 int32", miscompiled(g, U85))


def test_clamp_after_a_left_shift_is_dropped():
    g = Graph()
    x = g.binary("LOGICAL_LEFT_SHIFT", g.input((4, 8), "int8"), g.input((4, 8), "int8", 0, 7))
    g.output(g.clamp(x, -34, 39))
    assert "clamp -34..39" not in miscompiled(g, U85)


def test_matrix_product_ignores_its_place_in_a_concatenation():
    g = Graph()
    zero = g.constant([0], "int8")
    operands = [g.input((2, 4, 8), "int8"), g.input((2, 8, 2), "int8"), zero, zero]
    product = g.rescale(g.op("MATMUL", operands, (2, 4, 2), "int32"), "int8", 0.002)
    parts = [g.input((1, 2, 4, 3), "int8"), g.reshape(product, (1, 2, 4, 2))]
    g.output(g.op("CONCAT", parts, (1, 2, 4, 5), "int8", 3))
    listing = miscompiled(g, U55)
    start = int(re.search(r"output 0: .* at r1\+(\w+)", listing)[1], 16)
    first_column = addresses("output", listing[listing.index("channel_sum") :])[0]
    assert first_column == start


def product(g, left):
    zero, (batch, rows, columns) = g.constant([0], "int8"), left.shape
    operands = [left, g.input((batch, columns, 2), "int8"), zero, zero]
    return g.output(g.rescale(g.op("MATMUL", operands, (batch, rows, 2), "int32"), "int8", 0.003))


@pytest.mark.parametrize("npu", [U55, U85], ids=str)
def test_product_of_a_sliced_batch_reads_the_first_matrix_for_all(npu):
    g = Graph()
    heads = g.slice(g.input((2, 1, 2, 6, 4), "int8"), [0] * 5, (1, 1, 2, 6, 4))
    listing = miscompiled(product(g, g.reshape(heads, (2, 6, 4))), npu)
    start = int(re.search(r"input 0: .* at r1\+(\w+)", listing)[1], 16)
    # The second matrix lies 24 bytes on. The U55 takes a step for each column of the result.
    read = addresses("(?:input|operand a) +1x6x4 int8", listing)
    assert read == [start] * (4 if npu is U55 else 2)

    g = Graph()
    assert_bit_exact(product(g, g.input((2, 6, 4), "int8")), npu)


def test_product_of_sliced_columns_on_the_u55_multiplies_them_all_and_overruns_its_buffer():
    g = Graph()
    product(g, g.slice(g.input((1, 8, 96), "int8"), (0, 0, 0), (1, 8, 32)))
    blob = compile_graph(g, U55)
    # A row of 96 products takes 384 bytes, and the rows are laid out for 33.
    assert re.search(r"output +1x8x96 int32 NHWC .* x 132\n", "\n".join(disassemble(blob)))
    with pytest.raises(StreamError, match="ELEMENTWISE: writes bytes"):
        emulate(g, blob)
    assert_bit_exact(g, U85)


@since_5_2
def test_rescale_after_a_tile_writes_both_copies_to_one_place():
    g = Graph()
    x = g.clamp(g.input((1, 2, 1, 33), "int8"), -100, 100)
    tiled = g.op("TILE", [x, g.constant([1, 2, 1, 1], "shape")], (1, 4, 1, 33), "int8")
    g.output(g.unary("CLZ", g.rescale(tiled, "int32", 777.7)))
    listing = miscompiled(g, U55)
    first, second = (addresses("output", part)[0] for part in listing.split("multiply")[1:])
    assert first == second


def test_table_after_a_transpose_is_loaded_past_the_end_of_a_small_u55():
    g = Graph()
    x = g.op("TRANSPOSE", [g.input((1, 12, 9, 32), "int8")], (1, 9, 12, 32), "int8", [0, 2, 1, 3])
    g.output(layers.table(g, x))
    with pytest.raises(StreamError, match="0x4000 to 0x4100 of on-chip memory, which has 0x4000"):
        emulate(g, compile_graph(g, U55._replace(macs=64)))


@pytest.mark.skipif(not VELA_5_1, reason="mended in Vela 5.2")
def test_batch_with_a_wide_stride_writes_several_outputs_to_one_place():
    g = Graph()
    weights = g.constant(g.random((16, 1, 1, 7), "int8", -127), "int8")
    sums = conv(g, g.input((2, 5, 5, 7), "int8"), weights, (2, 2, 2, 16), stride=4)
    written = addresses("output", miscompiled(g.output(g.rescale(sums, "int8", 0.003)), U55))
    assert len(set(written)) < len(written) == 8


def test_reshape_after_a_minimum_on_the_u55_reads_one_value_for_all():
    g = Graph()
    x = g.op("REDUCE_MIN", [g.input((1, 2, 6, 1), "int8")], (1, 1, 6, 1), "int8", 1, PROPAGATE)
    g.output(g.clamp(g.reshape(x, (1, 1, 1, 6)), -120, 120))
    assert re.search(r"operand a +1x1x6 .*\n +operand b +1x1x1 ", miscompiled(g, U55))


@pytest.mark.parametrize(
    ("npu", "channels", "blocks"),
    [
        (U55, (8, 16, 64), ["5x20x16, dependency 0", "3x10x64, dependency 3"]),
        (U85, (8, 8, 16), ["3x20x16, dependency 0", "5x10x16, dependency 2"]),
    ],
    ids=["u55", "u85"],
)
def test_stride_wider_than_the_kernel_gets_too_large_a_block_dependency(npu, channels, blocks):
    """The second job reads row 18 (U85) or 10 (U55), which the last or last but one job writes."""
    g = Graph()
    x = g.input((1, 19, 19, channels[0]), "int8")
    for depth, side, stride in zip(channels[1:], (19, 10), (1, 2), strict=True):
        weights = g.constant(g.random((depth, 1, 1, x.shape[3]), "int8", -127), "int8")
        x = g.rescale(conv(g, x, weights, (1, side, side, depth), stride=stride), "int8", 0.003)
    blob = compile_graph(g.output(x), npu)
    assert re.findall(r"blocks +(.*)", "\n".join(disassemble(blob))) == blocks
    with pytest.raises(StreamError, match=f"must be at most {int(blocks[1][-1]) - 1}"):
        emulate(g, blob)


def test_velas_older_generator_gives_those_convolutions_the_smaller_dependency():
    def feature_map(side, depth, address):
        tensor = api.NpuFeatureMap()
        tensor.data_type, tensor.region = api.NpuDataType.INT8, 1
        tensor.shape = api.NpuShape3D(side, side, depth)
        tensor.tiles = api.NpuTileBox(side, side, side, [address, 0, 0, 0])
        return tensor

    def convolution(ifm, ofm, stride, block):
        operation = api.NpuConv2DOperation()
        operation.ifm, operation.ofm = ifm, ofm
        operation.kernel = api.NpuKernel(1, 1, stride, stride)
        operation.block_config = api.NpuShape3D(*block)
        return operation

    between = feature_map(19, 16, 0)
    first = convolution(feature_map(19, 8, 0x1690), between, 1, (5, 20, 16))
    second = convolution(between, feature_map(10, 64, 0x1690), 2, (3, 10, 64))
    assert calc_blockdep(create_default_arch(Accelerator.Ethos_U55_128), first, second) == 2


def test_table_after_a_transpose_gives_the_next_operation_too_large_a_block_dependency():
    """The convolution is a single job, which reads all that the transpose writes."""
    g = Graph()
    x = g.op("TRANSPOSE", [g.input((1, 8, 4, 24), "int8")], (1, 24, 4, 8), "int8", [0, 3, 2, 1])
    x = layers.table(g, x)
    weights = g.constant(g.random((8, 1, 1, 8), "int8", -127), "int8")
    blob = compile_graph(g.output(g.rescale(conv(g, x, weights, x.shape), "int8", 0.003)), U55)
    assert re.search(r"24x4x8 int8.*\n +blocks +24x4x8, dependency 1", "\n".join(disassemble(blob)))
    with pytest.raises(StreamError, match="must be at most 0"):
        emulate(g, blob)


@pytest.mark.parametrize(("indices", "waits"), [(1, False), (2, True)])
def test_gather_of_one_row_waits_only_for_the_first_row(indices, waits):
    """The padding rows are written last. With two indices, Vela waits for them."""
    g = Graph()
    padding = [g.constant([0, 0, 0, 8, 0, 0], "shape"), g.constant([5], "int8")]
    rows = g.op("PAD", [g.input((1, 8, 16), "int8"), *padding], (1, 16, 16), "int8")
    chosen = g.input((1, indices), "int32", 0, 15)
    blob = compile_graph(g.output(g.op("GATHER", [rows, chosen], (1, indices, 16), "int8")), U85)
    listing = "\n".join(disassemble(blob))
    assert bool(re.search(r"kernel_wait 0\n\w+ +dma_start gather", listing)) == waits
    if not waits:
        with pytest.raises(StreamError, match="KERNEL_WAIT 0 is missing"):
            emulate(g, blob)


@since_5_2
def test_second_image_of_a_batch_is_overwritten_without_a_wait():
    npu = U85._replace(macs=512)
    g, options = random_graph(npu, 245)
    assert g.input_values[0].shape == (2, 5, 6, 32)
    blob = compile_graph(g, npu, options)
    between = re.search(
        r"resize bilinear\n +input +5x6x32 int8 NHWC at r1\+0x600(.*?)to +r1\+0x7e0",
        "\n".join(disassemble(blob)),
        re.DOTALL,
    )
    assert re.findall(r"\n0x\w+ +(\w+)", between[1]) == ["convolution", "dma_start"]
    with pytest.raises(StreamError, match=r"RESIZE .* still be reading; KERNEL_WAIT 1 is missing"):
        emulate(g, blob)


@since_5_2
def test_slice_before_a_rescale_to_int32_keeps_the_depth_of_the_whole_tensor():
    g = Graph()
    x = g.slice(g.input((2, 3, 5, 7), "int8"), (0, 0, 0, 1), (2, 3, 5, 5))
    g.output(g.rescale(x, "int32", 2.0**19))
    # Seven values of four bytes are written to each place, and the places are 20 bytes apart.
    assert re.search(r"output +3x5x7 int32 .* x 20\n", miscompiled(g, U55))


def test_slice_before_a_3d_convolution_steps_from_plane_to_plane_by_its_own_height():
    g = Graph()
    x = g.slice(g.input((1, 2, 5, 7, 3), "int8"), (0, 0, 0, 0, 0), (1, 2, 4, 7, 3))
    zero, weights = g.constant([0], "int8"), g.random((4, 2, 2, 3, 3), "int8", -127)
    operands = [x, g.constant(weights, "int8"), g.constant(np.zeros(4), "int32"), zero, zero]
    attributes = [0] * 6, [2, 2, 2], [1, 1, 1], False, ts.DType.INT32
    sums = g.op("CONV3D", operands, (1, 1, 2, 3, 4), "int32", *attributes)
    g.output(g.rescale(sums, "int8", 0.002))
    first, second = addresses("input", miscompiled(g, U85))[:2]
    # A plane has five rows.
    assert second - first == 4 * 7 * 3
