"""Whatever is done to a compiled program, it runs or raises an EmulatorError."""

import contextlib
import functools
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fvp.ethosu import EmulatorError, StreamError, execute, limits
from fvp.ethosu.blob import Blob
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.listing import disassemble
from fvp.ethosu.stream.isa import COMMANDS
from tests.fvp.ethosu.layers import LAYERS
from tests.fvp.ethosu.random_graphs import random_graph
from tests.fvp.ethosu.toolchain import U55, U85, Configuration, Refused, compile_graph

FIRST_COMMAND = 8
LONGEST_PAYLOAD = 3000
repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=1500)


@pytest.fixture(autouse=True, scope="module")
def small_limits():
    """A mutation may ask for legal work that takes minutes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_ELEMENTS", 1 << 18)
        patch.setattr(limits, "MAX_WEIGHTS", 1 << 20)
        patch.setattr(limits, "MAX_REGION_BYTES", 1 << 22)
        patch.setattr(limits, "MAX_WORK", 1 << 26)
        yield


@functools.cache
def corpus():
    """A short program for nearly every kind of layer, on three NPUs."""
    blobs = []
    for npu in (U55, U85, Configuration("u85", 1024, "Dedicated_Sram")):
        for seed, layer in enumerate(LAYERS[npu.family]):
            with contextlib.suppress(Refused):
                blobs.append(compile_graph(random_graph(npu, seed, layer)[0], npu))
    return [blob for blob in blobs if len(Blob(blob).block("cmd_data")) < LONGEST_PAYLOAD]


blobs = st.deferred(lambda: st.sampled_from(range(len(corpus()))).map(lambda at: corpus()[at]))


def mutate(words, random):
    at = random.randrange(FIRST_COMMAND, len(words))
    match random.randrange(6):
        case 0:
            words[at] ^= 1 << random.randrange(32)
        case 1:
            words[at] ^= 1 << random.randrange(16, 32)
        case 2:
            words[at] = words[at] & 0xFFFF | random.choice([0, 1, 2, 3, 0x7FFF, 0xFFFF]) << 16
        case 3:
            words[at] = random.choice(list(COMMANDS["u85"])) | words[at] & 0xFFFF0000
        case 4:
            words[at] = words[random.randrange(FIRST_COMMAND, len(words))]
        case 5:
            words[at] = random.choice([0, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])


@pytest.mark.filterwarnings("error")
@repeatable
@given(blobs, st.randoms(use_true_random=True), st.integers(1, 4))
def test_mutated_commands(blob, random, count):
    blocks = Blob(blob)
    payload, original = blocks.block("cmd_data"), blocks.block("weight_data")
    words = list(struct.unpack(f"<{len(payload) // 4}I", payload))
    for _ in range(count):
        mutate(words, random)
    size = blocks.region_size("scratch_size") + 4096
    regions = {0: bytearray(original), 1: bytearray(random.randbytes(size)), 2: bytearray(65536)}
    try:
        execute(struct.pack(f"<{len(words)}I", *words), regions)
    except EmulatorError as error:
        assert str(error).startswith("offset 0x")
    assert regions[0] == original
    assert len(regions[1]) == size


@pytest.mark.filterwarnings("error")
@settings(repeatable, max_examples=600)
@given(blobs, st.randoms(use_true_random=True), st.integers(1, 3))
def test_mutated_blob(blob, random, count):
    damaged = bytearray(blob)
    for _ in range(count):
        # The headers lie near the two ends, around the weights.
        reach = random.choice([100, 300, len(blob)])
        damaged[random.randrange(-reach, reach)] ^= 1 << random.randrange(8)
    with contextlib.suppress(EmulatorError):
        assert all(isinstance(line, str) for line in disassemble(bytes(damaged)))
    with contextlib.suppress(EmulatorError):
        delegate = Delegate(bytes(damaged))
        outputs = delegate.run([random.randbytes(tensor.nbytes) for tensor in delegate.inputs])
        assert [len(data) for data in outputs] == [tensor.nbytes for tensor in delegate.outputs]


@settings(repeatable, max_examples=200)
@given(blobs, st.floats(0, 1, exclude_max=True))
def test_truncated_blob_or_payload(blob, share):
    payload = Blob(blob).block("cmd_data")
    with pytest.raises(StreamError):
        Delegate(blob[: int(share * len(blob))])
    with pytest.raises(StreamError):
        execute(payload[: int(share * len(payload))], {})
