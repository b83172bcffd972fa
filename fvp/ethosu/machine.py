"""Runs a decoded program: each operation reads all its inputs, then writes, in stream order."""

from bisect import bisect_left
from collections.abc import Mapping

from fvp.ethosu import limits
from fvp.ethosu.errors import EmulatorError, NotModelledError
from fvp.ethosu.hazards import check_hazards
from fvp.ethosu.memory import Memory
from fvp.ethosu.operations import (
    Branch,
    Convolution,
    CopyBatch,
    Dma,
    Elementwise,
    Pool,
    Resize,
    Stop,
    Wait,
)
from fvp.ethosu.state import Observer, State
from fvp.ethosu.stream.program import DecodedStream
from fvp.ethosu.units.batches import copy_at_once, one_copy
from fvp.ethosu.units.convolution import convolve
from fvp.ethosu.units.dma import transfer
from fvp.ethosu.units.elementwise import combine
from fvp.ethosu.units.pooling import pool
from fvp.ethosu.units.resize import resize
from fvp.ethosu.weights.cache import WeightCache


class Machine:
    """Executes one decoded stream any number of times, keeping only its decoded weights.

    The hardware works on blocks and overlaps operations. This computes each operation whole and in
    stream order, which gives the same values as long as the stream has no hazard. That is checked
    after the first run, so that a fault of a single command is the one reported.
    """

    def __init__(self, program: DecodedStream) -> None:
        self.program = program
        self._weights = WeightCache(program.npu)
        self._checked_with: dict[int, int] | None = None

    def run(
        self, regions: Mapping[int, bytearray | bytes], observe: Observer | None = None
    ) -> None:
        """Run the stream on `regions`, which are changed in place. Raises EmulatorError."""
        self._run_in_order(regions, observe)
        first_number = {id(memory): number for number, memory in reversed([*regions.items()])}
        same_memory = {number: first_number[id(memory)] for number, memory in regions.items()}
        if same_memory != self._checked_with:
            check_hazards(self.program, same_memory)
            self._checked_with = same_memory

    def _run_in_order(
        self, regions: Mapping[int, bytearray | bytes], observe: Observer | None
    ) -> None:
        npu, steps = self.program
        state = State(Memory(regions, npu.on_chip_bytes), observe)
        position = iterations = 0
        while True:
            offset, opcode, operation, _ = steps[position]
            position, state.offset = position + 1, offset
            try:
                if isinstance(operation, Stop):
                    return
                if isinstance(operation, Wait):
                    continue
                if isinstance(operation, CopyBatch):
                    # An observer is shown each copy under its own command.
                    if observe is not None or not copy_at_once(operation, state):
                        for number in range(len(operation.offsets)):
                            state.offset = offset = operation.offsets[number]
                            pool(one_copy(operation, number), state)
                elif not isinstance(operation, Branch):
                    self._execute(operation, state)
                elif _is_taken(operation, state):
                    position = bisect_left(steps, operation.target, key=lambda step: step.offset)
                    iterations += operation.target <= offset
                    limits.require_within(iterations, limits.MAX_LOOP_ITERATIONS, "loop iterations")
            except EmulatorError as error:
                raise error.at(offset, opcode.name) from None

    def _execute(
        self, operation: Convolution | Pool | Elementwise | Resize | Dma, state: State
    ) -> None:
        match operation:
            case Pool():
                pool(operation, state)
            case Elementwise():
                combine(operation, state)
            case Convolution():
                convolve(operation, state, self._weights)
            case Dma():
                transfer(operation, state)
            case Resize():
                resize(operation, state)


def _is_taken(branch: Branch, state: State) -> bool:
    if not branch.conditional:
        return True
    if state.condition is None:
        raise NotModelledError("the condition is known only after a result of a single value")
    return state.condition
