"""Copies that run as one array operation give what they would one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fvp.ethosu import StreamError
from fvp.ethosu.footprint import bytes_used
from fvp.ethosu.machine import Machine
from fvp.ethosu.operations import PoolMode
from fvp.ethosu.stream.isa import Opcode
from fvp.ethosu.stream.payload import unpack_payload
from fvp.ethosu.stream.program import DecodedStream, decode_program, decode_steps
from tests.fvp.ethosu.assembler import Stream


def copies(addresses, type="int8", **registers):
    stream = Stream("u55").prepare((2, 3, 2), type, type).set(**registers)
    for source, destination in addresses:
        stream.set(ifm_base0=source, ofm_base0=destination).emit(Opcode.POOL, PoolMode.AVERAGE)
    return stream


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    addresses=st.lists(st.tuples(st.integers(0, 60), st.integers(30, 90)), min_size=2, max_size=6),
    distance=st.sampled_from([0, 200]),
    region=st.sampled_from([1, 2]),
    type=st.sampled_from(["int8", "uint8", "int16"]),
    stride_y=st.sampled_from([12, -12, 20]),
)
def test_same_as_one_by_one(addresses, distance, region, type, stride_y):
    """Writes overlap each other, and at no distance the reads too. Both regions are one memory."""
    moved = [(source, destination + distance) for source, destination in addresses]
    scaling = {"ifm_zero_point": 3, "ofm_zero_point": 5, "ofm_scale": (4, 19)}
    payload = copies(moved, type, ofm_region=region, ofm_stride_y=stride_y, **scaling).payload()
    npu, words = unpack_payload(payload)
    batched, plain = decode_program(payload), DecodedStream(npu, tuple(decode_steps(npu, words)))
    assert (len(batched.steps), len(plain.steps)) == (2, len(addresses) + 1)
    assert bytes_used(batched, region) == bytes_used(plain, region)
    memories = [bytearray(np.random.default_rng(0).bytes(400)) for _ in range(2)]
    for program, memory in zip((batched, plain), memories, strict=True):
        Machine(program).run({1: memory, 2: memory})
    assert memories[0] == memories[1]


def test_error_names_the_copy_at_fault():
    addresses = [(0, 0x100), (12, 0xFFF), (24, 0x200)]
    offset = copies(addresses[:2]).offset - 4
    with pytest.raises(StreamError, match=f"offset {offset:#06x}, POOL: writes bytes 0xfff"):
        copies(addresses).run()
