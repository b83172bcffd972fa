"""The emulated NPU holds a delegate to what ExecuTorch's firmware provides."""

import pytest

from harness.core.values import Spec, Value
from harness.core.verdicts import Failure, Verdict
from harness.targets.devices.ethosu_delegate import EmulatedNpu
from harness.targets.runner.client import DelegateCall
from tests.fvp.ethosu.assembler import SCRATCH, Stream
from tests.fvp.ethosu.blobs import delegate_blocks, pack_blob

FAST_SCRATCH = 2
KEY = "0123456789abcdef" * 4
BYTES = Value(Spec("int8", (8,), (0,)), b"12345678")


def call(stream, arguments=(BYTES, BYTES), external=(), **fields):
    tensor = [((8,), 1, 0)]
    blocks = delegate_blocks(
        stream.payload(), constants=KEY.encode(), scratch=16, inputs=tensor, outputs=tensor
    )
    blob = pack_blob(blocks, external)
    return EmulatedNpu(0)(DelegateCall(0, "EthosUBackend", blob, arguments, **fields))


def use_fast_scratch(size, flags):
    stream = Stream("u65").copy((SCRATCH, 0), (FAST_SCRATCH, size - 8), 8)
    return call(stream, compile_specs={"compile_flags": flags.encode()})


@pytest.mark.parametrize(
    ("flags", "provided"),
    [
        ("--memory-mode=Dedicated_Sram", 393_216),
        ("--memory-mode=Dedicated_Sram --arena-cache-size=1000000", 393_216),
        ("--memory-mode=Dedicated_Sram_256KB", 262_144),
        ("--memory-mode Sram_Only --memory-mode=Dedicated_Sram_1MB", 1_048_576),
    ],
)
def test_fast_scratch_has_the_size_that_firmware_gives_it(flags, provided):
    assert use_fast_scratch(provided, flags) == [BYTES.data]
    with pytest.raises(Failure, match=f"needs {provided + 1:,} .* provides {provided:,}") as caught:
        use_fast_scratch(provided + 1, flags)
    assert caught.value.verdict is Verdict.DOES_NOT_FIT


def test_shared_sram_has_no_fast_scratch():
    with pytest.raises(Failure, match="Shared_Sram provides 0"):
        use_fast_scratch(8, "--memory-mode=Shared_Sram")


def test_a_mode_of_the_users_own_has_no_known_size():
    assert use_fast_scratch(1 << 20, "--memory-mode=My_Board") == [BYTES.data]


def test_input_with_the_right_size_and_the_wrong_elements():
    wide = Value(Spec("int16", (4,), (0,)), BYTES.data)
    with pytest.raises(Failure, match="compiled for elements of 1 bytes"):
        call(Stream("u55"), (wide, BYTES))


def test_weights_in_a_data_file():
    stream = Stream("u85").copy((0, 0), (SCRATCH, 0), 8)
    assert call(stream, external=["weight_data"], named_data={KEY: b"external"}) == [b"external"]
    with pytest.raises(Failure, match=r"\.ptd files missing") as caught:
        call(stream, external=["weight_data"])
    assert caught.value.verdict is Verdict.RUNTIME_ERROR


def test_padded_output_is_trimmed():
    shorter = Value(Spec("int8", (6,), (0,)), bytes(6))
    assert call(Stream("u55"), (BYTES, shorter)) == [b"123456"]
