"""Every kind of fault is an error that says where it is."""

import struct
import tracemalloc

import numpy as np
import pytest

import fvp.ethosu
from fvp.ethosu import NotModelledError, StreamError, execute
from fvp.ethosu.operations import ElementwiseMode, PoolMode
from fvp.ethosu.stream.isa import Opcode, Register
from tests.fvp.ethosu.assembler import (
    CONFIGURATION_WORDS,
    ON_CHIP_FLAG,
    SCRATCH,
    Stream,
    pack_payload,
)

MAX_POOL = (Opcode.POOL, PoolMode.MAX)
ADD = (Opcode.ELEMENTWISE, ElementwiseMode.ADD)
CONVOLUTION = (Opcode.CONVOLUTION, 0)
CHAINED = 2 << 14
WEIGHTS = {"weight_region": 0, "weight0_base": 0, "weight0_length": 16, "ofm_block_depth_m1": 7}
SCALES = {"ofm_precision": 1, "scale_region": 0, "scale_base": 0}
U85_WEIGHTS = {**WEIGHTS, "weight_format": 0}

# The NPU, the registers that differ from a harmless operation's, the operation, and the message.
FAULTS = [
    ("u55", {"ifm_base0": 0xFFF}, MAX_POOL, "reads bytes 0xfff to 0x1017 of region 1, which has"),
    ("u85", {"ofm_base0": 0xFE9}, MAX_POOL, "writes bytes 0xfe9 to 0x1001 of region 1"),
    ("u55", {"ofm_base0": 0, "ofm_stride_y": -12}, MAX_POOL, "writes bytes -0xc to"),
    ("u85", {"ifm2_base0": 1 << 39}, ADD, "reads bytes 0x8000000000"),
    ("u85", {"ofm_region": 0, "ofm_base0": 0}, ADD, "region 0, which holds constants"),
    ("u55", {"ifm_region": 6}, MAX_POOL, "region 6, which was not provided"),
    ("u55", {"activation": 16}, MAX_POOL, "on-chip memory, which no DMA has filled"),
    ("u85", {"activation": 8 | 1 << 5}, MAX_POOL, "on-chip memory, which has 0x800 bytes"),
    ("u55", {"activation": 9}, MAX_POOL, "undefined activation function 9"),
    ("u85", {"activation": 2}, MAX_POOL, "undefined activation function 2"),
    ("u55", {}, (Opcode.POOL, PoolMode.MIN), "undefined pooling mode 5"),
    ("u55", {}, (Opcode.ELEMENTWISE, ElementwiseMode.XOR), "undefined elementwise mode 35"),
    ("u85", {"ofm_scale": (7 << 13, 1)}, ADD, "undefined rounding mode 7"),
    ("u85", {"ifm_broadcast": 9}, ADD, "undefined broadcast mode 9"),
    ("u85", {"ifm_precision": 1 | 2 << 6}, ADD, "undefined layout 2"),
    ("u85", {"ifm_precision": 1 | 3 << 14}, ADD, "gives no storage"),
    ("u85", {"ifm_precision": 1 | CHAINED}, ADD, "chaining buffer 1, which nothing has written"),
    ("u85", {"ofm_precision": 1 | 1 << 8 | 1 << 9 | 1 << 11}, ADD, "reversed and transposed"),
    ("u85", {"accumulator_format": 1 << 4}, MAX_POOL, "keeps accumulators of shape"),
    ("u85", {}, (Opcode.POOL, PoolMode.CHANNEL_SUM), "one output channel, not 4"),
    (
        "u85",
        {"ofm_depth_m1": 0, "accumulator_format": 1},
        (Opcode.POOL, PoolMode.CHANNEL_SUM),
        "cannot use 48-bit accumulators",
    ),
    ("u55", {"kernel_width_m1": 1, "kernel_stride": 1 << 3}, MAX_POOL, "must have an odd size"),
    ("u55", {}, CONVOLUTION, "the stream never set OFM_BLOCK_DEPTH_M1"),
    ("u55", WEIGHTS, CONVOLUTION, "has 0 values where the operation takes 256"),
    ("u55", {**WEIGHTS, "weight0_length": 512}, CONVOLUTION, "region 0, which has 0x100 bytes"),
    ("u55", {**WEIGHTS, "ifm_precision": 1 | 2 << 2}, CONVOLUTION, "cannot take int32 input"),
    ("u85", {**U85_WEIGHTS, "accumulator_format": 5 << 8}, CONVOLUTION, "has no microblock"),
    ("u85", {**WEIGHTS, "weight_format": 1}, (Opcode.DEPTHWISE, 0), "neither sparse nor"),
    ("u65", {**WEIGHTS, "parallel_mode": 1}, CONVOLUTION, "an ethos-u65-256 has one"),
    ("u85", {**SCALES, "scale_length": 32}, MAX_POOL, "too few for 4 channels"),
]
BEYOND_THE_EMULATOR = [
    ("u85", {"ifm_precision": 1 | 1 << 14}, ADD, "three-tile layout"),
    ("u85", {"ifm_precision": 3 << 2}, MAX_POOL, "unsigned 64-bit"),
    ("u85", {"ifm_precision": 1 | 3 << 2}, ADD, "64-bit elementwise"),
    ("u85", {"ifm_upscale": 1}, ADD, "upscaling the input of an elementwise"),
    ("u85", {}, (Opcode.RESIZE, 1), "replication"),
    ("u85", {}, (Opcode.ELEMENTWISE, ElementwiseMode.DIVIDE), "division by zero"),
    ("u85", {"ifm2_zero_point": 1}, (Opcode.ELEMENTWISE, ElementwiseMode.SHIFT_LEFT), "by -1 bits"),
    ("u85", {"activation_min": 5, "activation_max": 4}, ADD, "empty clamp range"),
    ("u85", {"pad_left": 1}, (Opcode.POOL, PoolMode.AVERAGE), "only padding"),
    ("u85", {"kernel_width_m1": 1, "pad_left": 1}, (Opcode.CONVOLUTION, 1), "1x1 kernels only"),
    ("u55", {"activation": 3}, MAX_POOL, "for int16 without a zero point only"),
    ("u55", {"activation": 16 | 5 << 12}, MAX_POOL, "table from int16 to int8"),
    ("u55", {"accumulator_format": 2}, MAX_POOL, "floating-point accumulators"),
    ("u55", {**WEIGHTS, "kernel_stride": 1 << 5}, CONVOLUTION, "4x4 kernel decomposition"),
]
# With strides of zero, any size stays inside its region.
ONE_PLACE = {
    f"{port}_{name}": value
    for port in ("ifm", "ofm")
    for name, value in {"stride_x": 0, "stride_y": 0, "width0_m1": -1, "height0_m1": -1}.items()
}
HUGE_OUTPUT = {**ONE_PLACE, "ofm_height_m1": -1, "ofm_width_m1": -1}
ABSURD_SIZES = [
    ("u55", HUGE_OUTPUT, MAX_POOL, "elements in one feature map"),
    ("u85", HUGE_OUTPUT, (Opcode.POOL, PoolMode.NONE), "elements in one feature map"),
    ("u85", {**HUGE_OUTPUT, "ifm_broadcast": 7, "ifm2_broadcast": 7}, ADD, "elements in one"),
    (
        "u55",
        {**ONE_PLACE, "kernel_height_m1": 60000, "kernel_width_m1": 60000},
        MAX_POOL,
        "elements",
    ),
    (
        "u55",
        {**WEIGHTS, **ONE_PLACE, "kernel_height_m1": 999, "kernel_width_m1": 999},
        CONVOLUTION,
        "taps",
    ),
    ("u55", {**WEIGHTS, "ifm_depth_m1": -1, "ofm_depth_m1": -1}, CONVOLUTION, "weights in one"),
]


def assert_refused(error, family, registers, operation, message):
    stream = Stream(family).prepare((2, 3, 4)).set(**registers)
    place = f"offset {stream.offset:#06x}, {operation[0].name}: "
    with pytest.raises(error) as caught:
        stream.emit(*operation).run(constants=b"\xff" * 256)
    assert str(caught.value).startswith(place)
    assert message in str(caught.value)


def case_name(case):
    return f"{case[0]}-{case[3]}"


@pytest.mark.parametrize("case", FAULTS, ids=case_name)
def test_faulty_operation(case):
    assert_refused(StreamError, *case)


@pytest.mark.parametrize("case", BEYOND_THE_EMULATOR, ids=case_name)
def test_operation_that_is_not_modelled(case):
    assert_refused(NotModelledError, *case)


@pytest.mark.parametrize("case", ABSURD_SIZES, ids=case_name)
def test_absurd_size_is_refused_before_allocating(case):
    tracemalloc.start()
    try:
        assert_refused(NotModelledError, *case)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_endless_computation_is_refused():
    sizes = {"ofm_height_m1": 999, "ofm_width_m1": 999, "ofm_depth_m1": 0}
    kernel = {"kernel_height_m1": 999, "kernel_width_m1": 999}
    assert_refused(NotModelledError, "u55", ONE_PLACE | sizes | kernel, MAX_POOL, "in one run")


@pytest.mark.parametrize(
    ("source", "destination", "length", "message"),
    [
        ((SCRATCH, 0), (0, 0), 4, "holds constants"),
        ((SCRATCH, 0xFFF), (SCRATCH, 0), 2, "reads bytes 0xfff to 0x1001"),
        ((SCRATCH, 0), (SCRATCH, 0), (1 << 40) - 1, "which has 0x1000 bytes"),
        ((SCRATCH, 0), (ON_CHIP_FLAG, 0x7FF), 2, "of on-chip memory"),
        ((SCRATCH, 0), (SCRATCH, 0), 0, "empty"),
        ((SCRATCH | 3 << 9, 0), (SCRATCH, 0), 1, "undefined DMA stride mode 3"),
    ],
)
def test_faulty_transfer(source, destination, length, message):
    with pytest.raises(StreamError, match=f"DMA_START: .*{message}"):
        Stream("u85").copy(source, destination, length).run(constants=bytes(16))


@pytest.mark.parametrize("index", [-1, 4])
def test_gather_index_out_of_range(index):
    stream = Stream("u85").set(dma_index_region=SCRATCH, dma_index=0, dma_index_max=3)
    stream.set(dma_source_row_stride=4).copy((SCRATCH | 1 << 11, 64), (SCRATCH, 128), 4)
    with pytest.raises(StreamError, match=f"index {index} is outside 0..3"):
        stream.run(np.array([index], "int32"))


def test_constants_are_not_written_even_when_they_could_be():
    constants = bytearray(16)
    with pytest.raises(StreamError, match="holds constants"):
        execute(Stream("u55").copy((1, 0), (0, 0), 4).payload(), {0: constants, 1: b"abcd"})
    assert constants == bytes(16)


def test_endless_loop():
    with pytest.raises(NotModelledError, match=r"offset 0x0000, BRANCH: .* loop iterations"):
        Stream("u85").emit(Opcode.BRANCH, 0, 0).run()


def test_branch_into_a_command():
    with pytest.raises(StreamError, match="BRANCH: no command starts at 0x4"):
        Stream("u85").emit(Opcode.BRANCH, 0, 4).run()


def test_branch_on_an_unknown_condition():
    with pytest.raises(NotModelledError, match="BRANCH: the condition is known only"):
        Stream("u85").emit(Opcode.BRANCH, 1, 8).run()


def test_registers_from_before_a_branch_target():
    stream = Stream("u85").prepare((1, 1, 1))
    stream.emit(Opcode.BRANCH, 0, stream.offset + 8).emit(*MAX_POOL)
    with pytest.raises(NotModelledError, match="not set after the last branch target"):
        stream.run()


U55_WORD = CONFIGURATION_WORDS["u55"]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"", "not COP1"),
        (b"COP1", "cut off at byte 4"),
        (b"COP2" + bytes(8), "cut off at byte 12"),
        (b"COP2" + struct.pack("<6I", 1, 16, 0, 1, 8, 36), "lengths in the COP2 header"),
        (b"COP1" + struct.pack("<I", 9), "undefined tag 9"),
        (b"COP1" + struct.pack("<2I", 2 | 1 << 16, 0), "no configuration"),
        (pack_payload([0], 0x70000007), "names no Ethos-U55, U65 or U85"),
        (pack_payload([0], 0x10003007), "names no Ethos-U55, U65 or U85"),
        (pack_payload([Register.PARALLEL_MODE, 0], U55_WORD), "not a command of the ethos-u55"),
        (pack_payload([0, 0], U55_WORD)[:-1], "the command stream ends at 40"),
        (pack_payload([0], U55_WORD) + bytes(4), "payload byte 36: undefined tag 0"),
        (pack_payload([0], U55_WORD) + bytes(2), "cut off at byte 38"),
        (pack_payload([0], U55_WORD) + struct.pack("<3I", 1, 0x3008, 0), "for both an ethos-u55"),
        (b"COP1" + struct.pack("<5I", 1, U55_WORD, 0, 2 | 1 << 16, 0), "start at byte 20, no mul"),
        (pack_payload([0], U55_WORD | 1 << 4), "does not take version 1"),
        (pack_payload([], U55_WORD), "offset 0x0000, end of stream: .* before its stop"),
        (pack_payload([Opcode.DMA_WAIT], U55_WORD), "offset 0x0004, end of stream"),
        (pack_payload([Register.IFM_BASE0], U55_WORD), "IFM_BASE0: .* inside the command"),
        (pack_payload([Opcode.DMA_WAIT, 0xAB0004], U55_WORD), "offset 0x0004, word 0x00ab0004"),
        (pack_payload([Opcode.RESIZE, 0], U55_WORD), "not a command of the ethos-u55-128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_payload(payload, message):
    with pytest.raises(StreamError, match=message):
        execute(payload, {})


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"COP2" + bytes(60), "COP2 version"),
        (pack_payload([0], U55_WORD) + struct.pack("<2I", 2 | 1 << 16, 0), "two command streams"),
    ],
)
def test_payload_that_is_not_modelled(payload, message):
    with pytest.raises(NotModelledError, match=message):
        execute(payload, {})


def test_strided_transfer_on_the_u65():
    with pytest.raises(NotModelledError, match="DMA_START: the U65's strided transfers"):
        Stream("u65").copy((SCRATCH, 0), (SCRATCH | 1 << 9, 16), 4).run()


def test_public_names():
    assert sorted(fvp.ethosu.__all__) == [
        "EmulatorError",
        "NotModelledError",
        "StreamError",
        "execute",
    ]
    assert all(
        issubclass(kind, fvp.ethosu.EmulatorError) for kind in (StreamError, NotModelledError)
    )
