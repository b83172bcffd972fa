"""The delegate blob, and the memory that a run is given."""

import struct
import subprocess
import sys

import pytest

from fvp.ethosu import NotModelledError, StreamError
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.footprint import MemoryNeeds, memory_needs
from fvp.ethosu.stream.isa import Opcode
from tests.fvp.ethosu.assembler import SCRATCH, Stream
from tests.fvp.ethosu.blobs import delegate_blocks, pack_blob, pack_tensors

FAST_SCRATCH, PERSISTENT = 2, 5
KEY = "0123456789abcdef" * 4
INPUT, OUTPUT = (SCRATCH, 0), (SCRATCH, 16)


def blocks(*copies, **changes):
    """A delegate with one input and one output of eight bytes, that makes these copies."""
    stream = Stream("u85")
    for source, destination in copies:
        stream.copy(source, destination, 8).emit(Opcode.DMA_WAIT)
    tensors = {"inputs": [((2, 2), 2, INPUT[1])], "outputs": [((8,), 1, OUTPUT[1])]}
    return delegate_blocks(stream.payload(), constants=b"constant", scratch=32, **tensors) | changes


def test_describes_itself():
    delegate = Delegate(pack_blob(blocks((INPUT, (FAST_SCRATCH, 100)))))
    assert (delegate.npu.family, delegate.npu.macs) == ("u85", 128)
    assert (delegate.scratch_bytes, delegate.fast_scratch_bytes) == (32, 108)
    (tensor,) = delegate.inputs
    assert (tensor.shape, tensor.element_bytes, tensor.nbytes) == ((1, 1, 1, 1, 2, 2), 2, 8)


def test_memory_needs_are_read_without_running():
    """The second copy would fail: region 6 does not exist."""
    copies = (INPUT, (FAST_SCRATCH, 100)), ((6, 0), OUTPUT)
    blob = pack_blob(blocks(*copies, persistent_size=struct.pack("<I", 48)))
    assert memory_needs(blob) == MemoryNeeds(
        constants=8, scratch=32, fast_scratch=108, persistent=48
    )


def test_runs_more_than_once():
    delegate = Delegate(pack_blob(blocks((INPUT, OUTPUT))))
    assert delegate.run([b"12345678"]) == [b"12345678"]
    assert delegate.run([b"abcdefgh"]) == [b"abcdefgh"]


@pytest.mark.parametrize("unwritten", [(SCRATCH, 24), (FAST_SCRATCH, 0)])
def test_unwritten_memory_is_seeded_garbage(unwritten):
    blob = pack_blob(blocks((unwritten, OUTPUT)))
    first, again, other = (Delegate(blob, seed=seed).run([bytes(8)]) for seed in (1, 1, 2))
    assert first == again != other
    assert first != [bytes(8)]


@pytest.mark.parametrize("initial", [None, b"at first"])
def test_state_lasts_from_run_to_run(initial):
    state = {"persistent_size": struct.pack("<I", 8)} | (
        {"persistent_init": initial} if initial else {}
    )
    blob = pack_blob(blocks(((PERSISTENT, 0), OUTPUT), (INPUT, (PERSISTENT, 0)), **state))
    delegate = Delegate(blob)
    assert delegate.run([b"12345678"]) == [initial or bytes(8)]
    assert delegate.run([bytes(8)]) == [b"12345678"]
    assert Delegate(blob).run([bytes(8)]) == [initial or bytes(8)]


def test_external_block():
    blob = pack_blob(blocks(((0, 0), OUTPUT), weight_data=KEY.encode()), external=["weight_data"])
    assert Delegate(blob, named_data={KEY: b"external"}.__getitem__).run([bytes(8)]) == [
        b"external"
    ]
    for named_data in (None, {}.__getitem__):
        with pytest.raises(StreamError, match=f"named data {KEY}, which was not provided"):
            Delegate(blob, named_data=named_data)


@pytest.mark.parametrize("inputs", [[], [bytes(7)], [bytes(8), bytes(8)]])
def test_wrong_inputs(inputs):
    with pytest.raises(StreamError, match=r"takes inputs of \[8\] bytes"):
        Delegate(pack_blob(blocks())).run(inputs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scratch_size": b"\x01"}, "scratch_size block has 1 bytes"),
        ({"outputs": pack_tensors([((8,), 1, 25)])}, "output 0 takes bytes 0x19 to 0x21"),
        ({"inputs": pack_tensors([((8,), 1, -1)])}, "negative field"),
        ({"inputs": struct.pack("<i", 2**31 - 1)}, "are not 2147483647 tensors"),
        ({"persistent_size": bytes(4), "persistent_init": b"x"}, "initial state has 1 bytes"),
    ],
)
def test_faulty_block(changes, message):
    with pytest.raises(StreamError, match=message):
        Delegate(pack_blob(blocks(**changes)))


@pytest.mark.parametrize(
    ("blob", "message"),
    [
        (pack_blob(blocks(extra=b"")), "unknown block 'extra'"),
        (pack_blob(blocks()) + bytes(16), "16 bytes after vela_end_stream"),
        (pack_blob(blocks()) * 2, "bytes after vela_end_stream"),
        (pack_blob({})[:32] + pack_blob(blocks()), "second vela_bin_stream at byte 32"),
        (pack_blob(blocks(), external=["weight_data"]), "key of the weight_data block has 8 bytes"),
        (pack_blob(blocks(cmd_data=b"COP2" + bytes(60))), "takes only COP1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_blob_that_the_firmware_refuses(blob, message):
    with pytest.raises(StreamError, match=message):
        Delegate(blob)


def test_missing_block():
    with pytest.raises(StreamError, match="no cmd_data block"):
        Delegate(pack_blob({}))


def test_absurd_regions():
    with pytest.raises(NotModelledError, match="bytes of scratch_size"):
        Delegate(pack_blob(blocks(scratch_size=b"\xff" * 4)))
    with pytest.raises(NotModelledError, match="bytes of fast scratch"):
        Delegate(pack_blob(blocks((INPUT, (FAST_SCRATCH, 1 << 39)))))


def test_needs_no_part_of_the_toolchain():
    script = "import sys, fvp.ethosu.delegate, fvp.ethosu.listing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert "fvp.ethosu.machine" in loaded
    assert not {"torch", "executorch", "ethosu", "tosa_reference_model", "harness"} & set(loaded)
