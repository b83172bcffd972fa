"""Streams that are right in stream order, and would race on the NPU, are refused."""

import contextlib
import itertools
import struct
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fvp.ethosu import StreamError, execute
from fvp.ethosu.accesses import Access, first_shared_byte
from fvp.ethosu.blob import Blob
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.jobs import first_reads, last_writes
from fvp.ethosu.memory import Memory, Strided
from fvp.ethosu.operations import INT16, ElementwiseMode, PoolMode, ResizeMode
from fvp.ethosu.state import State
from fvp.ethosu.stream.isa import Opcode
from fvp.ethosu.stream.payload import unpack_payload
from fvp.ethosu.stream.program import decode_program, decode_steps
from tests.fvp.ethosu import races
from tests.fvp.ethosu.assembler import (
    GLOBAL_SCALE,
    ON_CHIP_FLAG,
    OUTPUT_ADDRESS,
    SCRATCH,
    SECOND_INPUT_ADDRESS,
    Stream,
    pack_payload,
)
from tests.fvp.ethosu.layers import table
from tests.fvp.ethosu.random_graphs import random_graph
from tests.fvp.ethosu.toolchain import CONFIGURATIONS, U55, U85, Refused, compile_graph

FAMILIES = ["u55", "u65", "u85"]
MAX_POOL = (Opcode.POOL, PoolMode.MAX)
COPY = (Opcode.POOL, PoolMode.AVERAGE)
ADD = (Opcode.ELEMENTWISE, ElementwiseMode.ADD)
SHAPE = (4, 2, 4)
INPUT, OUTPUT, ELSEWHERE = (SCRATCH, 0), (SCRATCH, OUTPUT_ADDRESS), (SCRATCH, 0xC00)
CONSTANT = (0, 0)
CHAINED = 2 << 14
U55_64 = 0x1006
repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def hazard(stream):
    """The message that refuses the stream, or None."""
    try:
        stream.run(constants=bytes(256))
    except StreamError as error:
        return str(error)
    return None


def last_command(stream):
    return f"{stream.offset - 4:#06x}"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("source", "destination", "kernel", "transfer", "byte"),
    [
        (CONSTANT, INPUT, "read", "writ", 0),
        (OUTPUT, ELSEWHERE, "writ", "read", OUTPUT_ADDRESS),
        (CONSTANT, OUTPUT, "writ", "writ", OUTPUT_ADDRESS),
    ],
)
def test_transfer_and_kernel_in_either_order(family, source, destination, kernel, transfer, byte):
    verb = {"read": "reads", "writ": "writes"}
    for waits in (False, True):
        stream = Stream(family).prepare(SHAPE).copy(source, destination, 8)
        first = last_command(stream)
        stream.emit(Opcode.DMA_WAIT if waits else Opcode.KERNEL_WAIT).emit(*MAX_POOL)
        message = (
            f"offset {last_command(stream)}, POOL: {verb[kernel]} byte {byte:#x} of region 1, which"
            f" the DMA_START at offset {first} may still be {transfer}ing;"
            " DMA_WAIT 0 is missing between them"
        )
        assert hazard(stream) == (None if waits else message)

        stream = Stream(family).prepare(SHAPE).emit(*MAX_POOL)
        first = last_command(stream)
        stream.emit(Opcode.KERNEL_WAIT if waits else Opcode.DMA_WAIT).copy(source, destination, 8)
        message = (
            f"offset {last_command(stream)}, DMA_START: {verb[transfer]} byte {byte:#x}"
            f" of region 1, which the POOL at offset {first} may still be {kernel}ing;"
            " KERNEL_WAIT 0 is missing between them"
        )
        assert hazard(stream) == (None if waits else message)


def test_both_may_read_the_same_bytes():
    assert hazard(Stream("u85").prepare(SHAPE).copy(INPUT, ELSEWHERE, 8).emit(*MAX_POOL)) is None


@pytest.mark.parametrize(("address", "safe"), [(4, True), (3, False), (5, False)])
def test_transfer_between_the_elements_of_an_output(address, safe):
    stream = Stream("u85").prepare(SHAPE).set(ofm_stride_x=8, ofm_stride_y=16).emit(*MAX_POOL)
    assert (hazard(stream.copy(CONSTANT, (SCRATCH, OUTPUT_ADDRESS + address), 4)) is None) == safe


def transfers(family, destination, others):
    stream = Stream(family).prepare(SHAPE).copy(CONSTANT, destination, 8)
    for number in range(others):
        stream.copy(CONSTANT, (SCRATCH, 0xD00 + 8 * number), 8)
    return stream


@pytest.mark.parametrize(("family", "depth"), [("u55", 1), ("u65", 2), ("u85", 4)])
def test_depth_of_the_dma_queue(family, depth):
    newer = depth - 1
    assert f"DMA_WAIT {newer} is missing" in hazard(transfers(family, INPUT, newer).emit(*MAX_POOL))
    assert hazard(transfers(family, INPUT, depth).emit(*MAX_POOL)) is None
    for remaining, safe in ((newer, True), (depth, False)):
        stream = transfers(family, INPUT, newer).emit(Opcode.DMA_WAIT, remaining).emit(*MAX_POOL)
        assert (hazard(stream) is None) == safe
    # A transfer takes a place in the queue itself.
    assert hazard(transfers(family, INPUT, newer).copy(INPUT, OUTPUT, 8)) is None
    if newer:
        assert "DMA_WAIT" in hazard(transfers(family, INPUT, newer - 1).copy(INPUT, OUTPUT, 8))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("operation", [MAX_POOL, COPY])
@pytest.mark.parametrize("earlier", [0, 3])
def test_depth_of_the_kernel_queue(family, operation, earlier):
    def after(newer):
        stream = Stream(family).prepare(SHAPE)
        for address in [0xD00] * earlier + [OUTPUT_ADDRESS] + [0xD00] * newer:
            stream.set(ofm_base0=address).emit(*operation)
        return hazard(stream.copy(OUTPUT, ELSEWHERE, 8))

    assert "KERNEL_WAIT 1 is missing" in after(1)
    assert after(2) is None


def test_a_chain_takes_one_place_in_the_queue():
    stream = Stream("u85").prepare(SHAPE).emit(*MAX_POOL)
    stream.set(ofm_precision=1 | GLOBAL_SCALE | CHAINED).emit(*MAX_POOL)
    stream.set(ifm_precision=1 | CHAINED, ofm_precision=1 | GLOBAL_SCALE, ofm_base0=0xD00).emit(
        *ADD
    )
    assert "KERNEL_WAIT 1 is missing" in hazard(stream.copy(OUTPUT, ELSEWHERE, 8))


def test_copy_in_the_middle_of_a_batch():
    stream = Stream("u55").prepare(SHAPE).copy(CONSTANT, (SCRATCH, 64), 8)
    offsets = [last_command(stream.set(ifm_base0=32 * number).emit(*COPY)) for number in range(6)]
    assert hazard(stream).startswith(f"offset {offsets[2]}, POOL: reads byte 0x40")


@pytest.mark.parametrize(
    ("family", "address", "activation"),
    [("u55", 22 << 10, 16), ("u65", 46 << 10, 16), ("u85", 0, 4)],
)
def test_table(family, address, activation):
    place = (ON_CHIP_FLAG, address)
    start = Stream(family).prepare(SHAPE).set(activation=activation).copy(CONSTANT, place, 256)
    too_early = hazard(start.emit(*MAX_POOL))
    assert "of on-chip memory" in too_early and "DMA_WAIT 0 is missing" in too_early
    start.words.pop()
    start.emit(Opcode.DMA_WAIT).emit(*MAX_POOL).copy(CONSTANT, (ON_CHIP_FLAG, address + 256), 256)
    assert hazard(start) is None
    assert "KERNEL_WAIT 0 is missing" in hazard(start.copy(CONSTANT, place, 256))


def test_buffers_of_a_small_u55_reach_into_table_memory():
    def run(stream):
        payload = pack_payload([*stream.words, Opcode.STOP], U55_64)
        execute(payload, {0: bytes(256), SCRATCH: bytearray(0x1000)})

    place = (ON_CHIP_FLAG, 14 << 10)
    with pytest.raises(StreamError, match=r"on-chip memory.*KERNEL_WAIT 0 is missing"):
        run(Stream("u55").prepare(SHAPE).emit(*MAX_POOL).copy(CONSTANT, place, 256))
    stream = Stream("u55").prepare(SHAPE).copy(CONSTANT, place, 256).emit(Opcode.DMA_WAIT)
    stream.set(activation=16).emit(*MAX_POOL).set(activation=0).emit(*MAX_POOL)
    run(stream)
    stream.words.pop()
    with pytest.raises(StreamError, match=r"overwrite the table.*must be at most 0"):
        run(stream.set(block_dependency=1).emit(*MAX_POOL))


def test_two_regions_that_are_one_memory():
    payload = Stream("u55").prepare(SHAPE).copy(CONSTANT, (2, 0), 8).emit(*MAX_POOL).payload()
    scratch = bytearray(0x1000)
    execute(payload, {0: bytes(8), 1: scratch, 2: bytearray(8)})
    with pytest.raises(StreamError, match="DMA_WAIT 0 is missing"):
        execute(payload, {0: bytes(8), 1: scratch, 2: scratch})


@pytest.mark.parametrize("skipped", [False, True])
def test_branch_past_a_wait(skipped):
    stream = Stream("u85").copy(CONSTANT, INPUT, 8)
    stream.emit(Opcode.BRANCH, 0, stream.offset + (12 if skipped else 8)).emit(Opcode.DMA_WAIT)
    assert (hazard(stream.prepare(SHAPE).emit(*MAX_POOL)) is not None) == skipped


def producer_and_consumer(family, dependency, block=(1, 2, 4), operation=MAX_POOL, **consumer):
    height, width, depth = (size - 1 for size in block)
    stream = Stream(family).prepare(SHAPE)
    stream.set(ofm_block_height_m1=height, ofm_block_width_m1=width, ofm_block_depth_m1=depth)
    stream.emit(*MAX_POOL).set(block_dependency=dependency, ofm_base0=0xC00)
    return stream.set(**({"ifm_base0": OUTPUT_ADDRESS} | consumer)).emit(*operation)


@pytest.mark.parametrize(
    ("changes", "most"),
    [
        ({}, 3),
        ({"block": SHAPE}, 0),
        ({"block": (2, 2, 4)}, 1),
        ({"block": (4, 2, 2)}, 1),
        ({"kernel_height_m1": 2, "pad_top": 1, "pad_bottom": 1}, 2),
        ({"kernel_height_m1": 2, "pad_bottom": 2}, 1),
        ({"ifm_base0": OUTPUT_ADDRESS + 24, "ifm_stride_y": -8}, 0),
        ({"operation": ADD, "ifm_base0": 0, "ifm2_base0": OUTPUT_ADDRESS + 16}, 1),
        ({"operation": ADD, "ifm2_base0": OUTPUT_ADDRESS + 24, "ifm2_broadcast": 1}, 0),
    ],
)
@pytest.mark.parametrize("family", ["u55", "u85"])
def test_block_dependency(family, changes, most):
    assert hazard(producer_and_consumer(family, most, **changes)) is None
    if most < 3 or family == "u85":
        message = hazard(producer_and_consumer(family, most + 1, **changes))
        assert "which the POOL at offset" in message
        assert message.endswith(f"the block dependency is {most + 1}, and must be at most {most}")


@pytest.mark.parametrize(("offset", "most"), [(-1, 3), (0, 3), (1, 2)])
def test_block_dependency_of_a_resize(offset, most):
    """The first output row lies half a row before, at, or half a row after the first input row."""
    resize = {"operation": (Opcode.RESIZE, ResizeMode.BILINEAR), "ofm_height_m1": 0}
    resize |= {"kernel_height_m1": 3, "kernel_width_m1": 1, "resize_y_offset": offset}
    resize |= {"resize_y_numerator_m1": 1, "resize_y_step": (0, 1)}
    resize |= {"resize_x_numerator_m1": 0, "resize_x_step": (1, 0), "resize_x_offset": 0}
    assert hazard(producer_and_consumer("u85", most, **resize)) is None
    assert hazard(producer_and_consumer("u85", 7, **resize)).endswith(f"at most {most}")


def test_any_dependency_suits_an_unrelated_operation():
    assert hazard(producer_and_consumer("u85", 7, SHAPE, ifm_base0=SECOND_INPUT_ADDRESS)) is None


def bytes_of(accesses):
    return {
        block.address + int(np.dot(index, block.strides)) + byte
        for block, *_ in accesses
        for index in np.ndindex(block.shape)
        for byte in range(block.element.bits // 8)
    }


strided = st.builds(
    lambda address, axes: Access.of(Strided(1, address, INT16, *zip(*axes, strict=True))),
    st.integers(100, 140),
    st.lists(st.tuples(st.integers(1, 4), st.integers(-20, 20)), min_size=1, max_size=3),
)


@repeatable
@given(strided, strided)
def test_first_shared_byte(one, other):
    shared = bytes_of([one]) & bytes_of([other])
    assert first_shared_byte(one, other) == min(shared, default=None)


@repeatable
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(5, 40)),
    st.booleans(),
    st.integers(0, 2),
    st.integers(0, 2),
)
def test_jobs_touch_the_bytes_of_their_blocks(block, bricks, upper_rows, left_columns):
    """Each element holds its own address, so loading the map tells where a block lies."""
    shape = (3, 3, 40)
    stream = Stream("u85").prepare(shape)
    for port in ("ifm", "ofm"):
        layout = {"base0": 0, "base1": 500, "base2": 1000, "base3": 1500, "stride_y": 144}
        layout |= {"height0_m1": upper_rows, "width0_m1": left_columns, "stride_c": 48}
        layout |= {"precision": 1 | bricks << 6 | GLOBAL_SCALE}
        stream.set(**{f"{port}_{name}": value for name, value in layout.items()})
    npu, (step, _) = decode_program(stream.emit(*MAX_POOL).payload())
    low, high = (
        State(Memory({SCRATCH: bytes(part.astype(np.uint8))}, 0)).load(step.operation.ifm) & 0xFF
        for part in (np.arange(2048), np.arange(2048) >> 8)
    )
    starts = itertools.product(*map(range, (0, 0, 0), shape, block))
    boxes = (tuple(map(slice, start, np.add(start, block))) for start in starts)
    expected = [set((low + 256 * high)[box].flat) for box in boxes]
    assert list(map(bytes_of, first_reads(npu, [step.operation], block))) == expected
    assert list(map(bytes_of, last_writes(npu, [step.operation], block))) == expected[::-1]


def test_removing_a_needed_wait_from_a_compiled_stream_is_caught():
    outcomes = Counter()
    for configuration, seed in itertools.product(CONFIGURATIONS, range(3)):
        graph, options = random_graph(configuration, seed)
        with contextlib.suppress(Refused):
            blob = compile_graph(graph, configuration, options)
            run = races.RecordedRun.of_blob(blob, graph.input_values)
            outcomes += races.remove_each_wait(run)
    assert not {races.MISSED, races.FALSE_ALARM} & {outcome for _, outcome in outcomes}
    assert min(outcomes["DMA_WAIT", races.CAUGHT], outcomes["KERNEL_WAIT", races.CAUGHT]) > 30


@pytest.mark.parametrize("configuration", [U55, U85], ids=str)
def test_delegate_without_its_wait_for_a_table(configuration):
    graph, _ = random_graph(configuration, 1, table)
    blob = compile_graph(graph, configuration)
    payload = Blob(blob).block("cmd_data")
    npu, words = unpack_payload(payload)
    wait = next(step for step in decode_steps(npu, words) if step.opcode is Opcode.DMA_WAIT)
    damaged = bytearray(blob)
    position = blob.index(payload) + len(payload) - 4 * len(words) + wait.offset
    struct.pack_into("<I", damaged, position, Opcode.COUNTER_MASK)
    with pytest.raises(StreamError, match=r"reads .* on-chip memory.* DMA_WAIT 0 is missing"):
        Delegate(bytes(damaged)).run([values.tobytes() for values in graph.input_values])
