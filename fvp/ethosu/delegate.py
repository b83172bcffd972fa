"""Runs an Ethos-U delegate as ExecuTorch's back end does: tensors in, execute, tensors out."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fvp.ethosu import limits
from fvp.ethosu.blob import Blob, BlobTensor, NamedData
from fvp.ethosu.errors import StreamError
from fvp.ethosu.footprint import bytes_used
from fvp.ethosu.machine import Machine
from fvp.ethosu.memory import (
    CONSTANTS_REGION,
    FAST_SCRATCH_REGION,
    PERSISTENT_REGION,
    SCRATCH_REGION,
)
from fvp.ethosu.state import Observer
from fvp.ethosu.stream.program import decode_program


class Delegate:
    """A `vela_bin_stream` blob, ready to run. A stateful model keeps its state between runs.

    `seed` decides the random bytes that scratch memory starts with. `named_data` fetches the blocks
    that are stored outside the blob. A blob that is faulty, or that ExecuTorch's back end or Arm's
    Cortex-M driver would refuse, raises EmulatorError.
    """

    def __init__(self, blob: bytes, *, seed: int = 0, named_data: NamedData | None = None) -> None:
        blocks = Blob(blob, named_data)
        blocks.require_loadable()
        payload = blocks.block("cmd_data")
        if payload.startswith(b"COP2"):
            raise StreamError(
                "the payload is COP2, and the Cortex-M driver that ExecuTorch builds with takes"
                " only COP1. Compile without --cop-format=COP2 and --separate-io-regions"
            )
        self._machine, self.fast_scratch_bytes = _prepare(payload)
        self.npu = self._machine.program.npu
        self.inputs = blocks.tensors("inputs")
        self.outputs = blocks.tensors("outputs")
        self.scratch_bytes = blocks.region_size("scratch_size")
        limits.require_within(
            self.fast_scratch_bytes, limits.MAX_REGION_BYTES, "bytes of fast scratch"
        )
        self._constants = blocks.block("weight_data")
        self._persistent = _initial_state(blocks)
        self._random = np.random.default_rng(seed)
        for kind, tensors in (("input", self.inputs), ("output", self.outputs)):
            for number, tensor in enumerate(tensors):
                self._require_in_scratch(tensor, f"{kind} {number}")

    def run(self, inputs: Sequence[bytes], observe: Observer | None = None) -> list[bytes]:
        """Return the bytes of each output, given those of `inputs`. Raises EmulatorError.

        `observe` is called with each operation's command offset and the values that it computed.
        """
        given, taken = [len(data) for data in inputs], [tensor.nbytes for tensor in self.inputs]
        if given != taken:
            raise StreamError(f"the delegate takes inputs of {taken} bytes, not {given}")
        # Garbage, so that a stream which reads what it never wrote does not pass by luck.
        scratch = bytearray(self._random.bytes(self.scratch_bytes))
        for tensor, data in zip(self.inputs, inputs, strict=True):
            scratch[tensor.offset : tensor.offset + tensor.nbytes] = data
        self._machine.run(
            {
                CONSTANTS_REGION: self._constants,
                SCRATCH_REGION: scratch,
                FAST_SCRATCH_REGION: bytearray(self._random.bytes(self.fast_scratch_bytes)),
                PERSISTENT_REGION: self._persistent,
            },
            observe,
        )
        return [bytes(scratch[out.offset : out.offset + out.nbytes]) for out in self.outputs]

    def _require_in_scratch(self, tensor: BlobTensor, name: str) -> None:
        # ExecuTorch's back end looks for every tensor in scratch, whatever region it names.
        if tensor.offset + tensor.nbytes > self.scratch_bytes:
            raise StreamError(
                f"{name} takes bytes {tensor.offset:#x} to {tensor.offset + tensor.nbytes:#x}"
                f" of the scratch region, which has {self.scratch_bytes:#x} bytes"
            )


@lru_cache(maxsize=4)
def _prepare(payload: bytes) -> tuple[Machine, int]:
    """Decode `payload` once: that costs more than a run, and each input set loads it anew."""
    program = decode_program(payload)
    return Machine(program), bytes_used(program, FAST_SCRATCH_REGION)


def _initial_state(blocks: Blob) -> bytearray:
    size = blocks.region_size("persistent_size") if "persistent_size" in blocks else 0
    if "persistent_init" not in blocks:
        return bytearray(size)
    state = bytearray(blocks.block("persistent_init"))
    if len(state) != size:
        raise StreamError(f"the initial state has {len(state)} bytes, and its region {size}")
    return state
