"""A second opinion on hazards, from the bytes that the emulator really touches in a run.

It shares no address arithmetic with `fvp.ethosu.hazards`: NumPy compares the arrays themselves.
"""

from collections import Counter

import numpy as np

from fvp.ethosu import StreamError, machine
from fvp.ethosu.blob import Blob
from fvp.ethosu.footprint import bytes_used
from fvp.ethosu.hazards import check_hazards
from fvp.ethosu.memory import Memory, Strided
from fvp.ethosu.operations import ON_CHIP, UINT8, Chained, Dma, Stop, Wait
from fvp.ethosu.state import State
from fvp.ethosu.stream.isa import Opcode
from fvp.ethosu.stream.payload import unpack_payload
from fvp.ethosu.stream.program import DecodedStream, decode_steps

DMA_QUEUE = {"u55": 1, "u65": 2, "u85": 4}
KERNEL_QUEUE = 2
CAUGHT, MISSED, FALSE_ALARM = "caught", "missed", "false alarm"
LATER_WAIT = "a later wait comes in time"
QUEUE_FULL = "the full queue holds the command back"
NO_SHARED_BYTE = "the commands share no byte"


class RecordingMemory(Memory):
    touched = None

    def view(self, block, *, writing=False):
        array = super().view(block, writing=writing)
        self.touched.append((array, writing))
        return array

    def read(self, span):
        if span.length:
            self.view(Strided(span.region, span.address, UINT8, (span.length,), (1,)))
        return super().read(span)


class RecordedRun:
    """One run of a stream without branches, and what each of its commands touched."""

    def __init__(self, payload, regions):
        self.npu, self.words = unpack_payload(payload)
        self.steps = list(decode_steps(self.npu, self.words))
        memory = RecordingMemory(regions, self.npu.on_chip_bytes)
        state, runner = State(memory), machine.Machine(DecodedStream(self.npu, ()))
        self.touched, self._clashes = {}, {}
        for offset, _, operation, _ in self.steps:
            if not isinstance(operation, Wait | Stop):
                memory.touched = self.touched[offset] = []
                runner._execute(operation, state)
                self._add_buffers(operation, memory)

    @classmethod
    def of_blob(cls, blob, inputs=()):
        """Any input that is not given is zero, which keeps the indices of a gather in range."""
        blocks = Blob(blob)
        payload = blocks.block("cmd_data")
        npu, words = unpack_payload(payload)
        program = DecodedStream(npu, tuple(decode_steps(npu, words, batch_copies=not npu.is_u85)))
        sizes = {1: blocks.region_size("scratch_size"), 2: bytes_used(program, 2)}
        scratch = {region: bytearray(size) for region, size in sizes.items()}
        for tensor, values in zip(blocks.tensors("inputs"), inputs, strict=False):
            scratch[1][tensor.offset : tensor.offset + tensor.nbytes] = values.tobytes()
        return cls(payload, {0: blocks.block("weight_data"), **scratch})

    def _add_buffers(self, operation, memory):
        """On the two smallest U55s, an operation without a table may use the table's memory."""
        small = self.npu.family == "u55" and self.npu.macs <= 64
        if small and not isinstance(operation, Dma) and operation.output.table is None:
            everything = Strided(ON_CHIP, 0, UINT8, (self.npu.on_chip_bytes,), (1,))
            memory.view(everything, writing=True)

    def clash(self, pair):
        if pair not in self._clashes:
            self._clashes[pair] = any(
                (writes or other_writes) and np.shares_memory(array, other)
                for array, writes in self.touched[pair[0]]
                for other, other_writes in self.touched[pair[1]]
            )
        return self._clashes[pair]

    def concurrent(self, without=None, spare_places=0):
        """The pairs of commands that can be at work together, where at least one is a DMA."""
        pairs, transfers, kernels, chained = set(), [], [], False
        for offset, opcode, operation, _ in self.steps:
            if isinstance(operation, Wait) and offset != without:
                queue = transfers if opcode is Opcode.DMA_WAIT else kernels
                del queue[: max(len(queue) - operation.remaining, 0)]
            elif isinstance(operation, Dma):
                transfers.append(offset)
                others = transfers[-DMA_QUEUE[self.npu.family] - spare_places : -1]
                del transfers[: -DMA_QUEUE[self.npu.family]]
                pairs |= {(other, offset) for others in (others, *kernels) for other in others}
            elif not isinstance(operation, Wait | Stop):
                pairs |= {(other, offset) for other in transfers}
                kernels.append([*(kernels.pop() if chained else []), offset])
                del kernels[:-KERNEL_QUEUE]
                chained = operation.output and isinstance(operation.output.ofm.storage, Chained)
        return pairs


def has_hazard(npu, steps):
    try:
        check_hazards(DecodedStream(npu, tuple(steps)))
    except StreamError:
        return True
    return False


def remove_each_wait(run):
    """Count the outcomes of removing each wait in turn, as pairs of its name and the outcome."""
    steps = list(decode_steps(run.npu, run.words, batch_copies=not run.npu.is_u85))
    before = run.concurrent()
    assert not any(map(run.clash, before))
    before_with_room = run.concurrent(spare_places=1)
    outcomes = Counter()
    for wait in (step for step in steps if isinstance(step.operation, Wait)):
        caught = has_hazard(run.npu, (step for step in steps if step is not wait))
        freed = run.concurrent(without=wait.offset) - before
        if any(map(run.clash, freed)):
            outcome = CAUGHT if caught else MISSED
        elif caught:
            outcome = FALSE_ALARM
        elif any(map(run.clash, run.concurrent(wait.offset, spare_places=1) - before_with_room)):
            outcome = QUEUE_FULL
        else:
            outcome = NO_SHARED_BYTE if freed else LATER_WAIT
        outcomes[wait.opcode.name, outcome] += 1
    return outcomes
