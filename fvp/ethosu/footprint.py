"""How much memory a delegate needs, found without running it."""

import re
from dataclasses import dataclass

from fvp.ethosu.accesses import accesses
from fvp.ethosu.blob import Blob, NamedData
from fvp.ethosu.memory import FAST_SCRATCH_REGION
from fvp.ethosu.stream.program import DecodedStream, decode_program

_DEDICATED_MODE = re.compile(r"Dedicated_Sram_(\d{1,9})([KM])B")
_FAST_SCRATCH_BYTES = {"Shared_Sram": 0, "Sram_Only": 0, "Dedicated_Sram": 384 << 10}


@dataclass(frozen=True)
class MemoryNeeds:
    """The bytes that firmware must provide for one delegate.

    Attributes:
        constants: The weights, scales and tables.
        scratch: The working memory, which includes the inputs and the outputs.
        fast_scratch: The SRAM of the `Dedicated_Sram` modes, up to the last byte that is used.
        persistent: The state that lasts from run to run.
    """

    constants: int
    scratch: int
    fast_scratch: int
    persistent: int


def memory_needs(blob: bytes, *, named_data: NamedData | None = None) -> MemoryNeeds:
    """Return the memory that the delegate `blob` needs. Its commands are decoded, but not run.

    Args:
        blob: The delegate's `vela_bin_stream`.
        named_data: Fetches the blocks that are stored outside the blob.

    Raises:
        EmulatorError: The blob or its command stream cannot be read.
    """
    blocks = Blob(blob, named_data)
    return MemoryNeeds(
        constants=len(blocks.block("weight_data")),
        scratch=blocks.region_size("scratch_size"),
        fast_scratch=bytes_used(decode_program(blocks.block("cmd_data")), FAST_SCRATCH_REGION),
        persistent=blocks.region_size("persistent_size") if "persistent_size" in blocks else 0,
    )


def fast_scratch_provided(memory_mode: str) -> int | None:
    """Return the bytes of fast scratch in ExecuTorch's firmware, when built for `memory_mode`.

    The answer is None for a mode of the user's own, which that firmware cannot be built for.
    """
    if sized := _DEDICATED_MODE.fullmatch(memory_mode):
        return int(sized[1]) << (10 if sized[2] == "K" else 20)
    return _FAST_SCRATCH_BYTES.get(memory_mode)


def bytes_used(program: DecodedStream, region: int) -> int:
    """Return the address after the last byte of `region` that `program` can touch."""
    touched = (access for step in program.steps for access in accesses(step.operation))
    return max((access.end for access in touched if access.block.region == region), default=0)
