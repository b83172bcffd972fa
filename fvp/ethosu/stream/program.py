"""Walks a command stream, and turns each operation and its registers into plain data."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fvp.ethosu.errors import EmulatorError, StreamError
from fvp.ethosu.npu import Npu
from fvp.ethosu.operations import (
    Branch,
    CopyBatch,
    Kernel,
    KernelAxis,
    Operation,
    Pool,
    PoolMode,
    Scale,
    Shape,
    Stop,
    Tiled,
    Upscale,
    Wait,
)
from fvp.ethosu.stream import kernels
from fvp.ethosu.stream.dma import dma
from fvp.ethosu.stream.elementwise import elementwise
from fvp.ethosu.stream.fields import BLOCK_DEPENDENCY, OFM_BLOCK_M1, PAYLOAD
from fvp.ethosu.stream.isa import COMMANDS, LONG, Opcode, Register
from fvp.ethosu.stream.payload import WORD_BYTES, unpack_payload
from fvp.ethosu.stream.registers import Registers
from fvp.ethosu.stream.resize import resize


class Blocks(NamedTuple):
    """How a kernel operation is cut into blocks, and how far it overlaps the one before.

    Attributes:
        size: The shape of an output block. Where the stream gives none, there is one block.
        dependency: The number of earlier jobs that may be unfinished when a job starts.
    """

    size: Shape | None = None
    dependency: int = 0


class DecodedCommand(NamedTuple):
    """A command that starts an operation, with all that the registers held for it."""

    offset: int  # in bytes from the first command, as in Vela's listing
    opcode: Opcode
    operation: Operation
    blocks: Blocks = Blocks()


class DecodedStream(NamedTuple):
    """A whole command stream, and the NPU that it was compiled for."""

    npu: Npu
    steps: tuple[DecodedCommand, ...]


def _branch(_registers: Registers, value: int) -> Branch:
    return Branch(target=value >> PAYLOAD, conditional=bool(value & 1))


# Interrupts and counter masks are absent: they change no result.
_DECODERS: dict[int, Callable[[Registers, int], Operation]] = {
    Opcode.CONVOLUTION: kernels.convolution,
    Opcode.DEPTHWISE: kernels.depthwise,
    Opcode.POOL: kernels.pool,
    Opcode.ELEMENTWISE: elementwise,
    Opcode.RESIZE: resize,
    Opcode.DMA_START: dma,
    Opcode.DMA_WAIT: lambda _registers, value: Wait(value),
    Opcode.KERNEL_WAIT: lambda _registers, value: Wait(value),
    Opcode.BRANCH: _branch,
    Opcode.STOP: lambda _registers, _value: Stop(),
}


_COPY_COMMAND = (Opcode.POOL, PoolMode.AVERAGE)
_COPY_ADDRESSES = {Register.IFM_BASE0, Register.OFM_BASE0}
_POINT = KernelAxis(taps=1, stride=1, dilation=1, pad_before=0, pad_after=0)
_POINT_KERNEL = Kernel(_POINT, _POINT, Upscale.NONE)


def decode_program(payload: bytes) -> DecodedStream:
    """Decode a driver `payload` for running. Raises EmulatorError."""
    npu, words = unpack_payload(payload)
    return DecodedStream(npu, tuple(decode_steps(npu, words, batch_copies=not npu.is_u85)))


def decode_steps(
    npu: Npu, words: Sequence[int], *, batch_copies: bool = False
) -> Iterator[DecodedCommand]:
    """Yield the operations in `words`, up to the last stop command that can be reached.

    With `batch_copies`, consecutive plain copies become one CopyBatch, which goes on growing after
    it is yielded. Raises EmulatorError at a command that cannot be decoded.
    """
    targets = _branch_targets(npu, words)
    last_target = max(targets, default=0)
    registers = Registers(npu)
    batch = None
    for offset, code, value in _commands(npu, words):
        if offset in targets:
            registers.enter_branch_target()
        if isinstance(code, Register):
            registers.values[code] = value
            if code not in _COPY_ADDRESSES:
                batch = None
        elif batch is not None and (code, value) == _COPY_COMMAND:
            _add_copy(batch, offset, registers)
        elif code in _DECODERS:
            try:
                operation = _DECODERS[code](registers, value)
            except EmulatorError as error:
                raise error.at(offset, code.name) from None
            batch = None
            if batch_copies and isinstance(operation, Pool) and _is_plain_copy(operation):
                operation = batch = CopyBatch(operation, [], [], [])
                _add_copy(batch, offset, registers)
            yield DecodedCommand(offset, code, operation, _blocks(registers))
            if code is Opcode.STOP and offset >= last_target:
                return
    cut_off = StreamError("the stream is cut off before its stop command")
    raise cut_off.at(len(words) * WORD_BYTES, "end of stream")


def _blocks(registers: Registers) -> Blocks:
    values = registers.values
    dependency = registers[BLOCK_DEPENDENCY] if BLOCK_DEPENDENCY.register in values else 0
    if any(field.register not in values for field in OFM_BLOCK_M1):
        return Blocks(None, dependency)
    height, width, depth = OFM_BLOCK_M1
    return Blocks((registers[height] + 1, registers[width] + 1, registers[depth] + 1), dependency)


def _is_plain_copy(pool: Pool) -> bool:
    if pool.mode is not PoolMode.SUM or pool.kernel != _POINT_KERNEL:
        return False
    assert pool.ifm is not None and pool.output is not None
    return (
        pool.ifm.type.bits <= 16  # so that the accumulators cannot wrap
        and isinstance(pool.output.scale, Scale)
        and all(
            isinstance(storage, Tiled) and len(storage.tiles) == 1 and storage.brick_stride is None
            for storage in (pool.ifm.storage, pool.output.ofm.storage)
        )
    )


def _add_copy(batch: CopyBatch, offset: int, registers: Registers) -> None:
    batch.offsets.append(offset)
    batch.sources.append(registers.address(Register.IFM_BASE0))
    batch.destinations.append(registers.address(Register.OFM_BASE0))


def _commands(npu: Npu, words: Sequence[int]) -> Iterator[tuple[int, Opcode | Register, int]]:
    defined = COMMANDS[npu.family]
    remaining = enumerate(words)
    for index, word in remaining:
        offset = index * WORD_BYTES
        code = defined.get(word & 0xFFFF)
        if code is None:
            raise StreamError(f"not a command of the {npu}").at(offset, f"word {word:#010x}")
        value = word >> 16
        if word & LONG:
            following = next(remaining, None)
            if following is None:
                raise StreamError("the stream is cut off inside the command").at(offset, code.name)
            value |= following[1] << PAYLOAD
        yield offset, code, value


def _branch_targets(npu: Npu, words: Sequence[int]) -> set[int]:
    branch_code = int(Opcode.BRANCH)
    if not npu.is_u85 or not any(word & 0xFFFF == branch_code for word in words):
        return set()
    commands = list(_commands(npu, words))
    starts = {offset for offset, _, _ in commands}
    targets = set()
    for offset, code, value in commands:
        if code is Opcode.BRANCH:
            target = value >> PAYLOAD
            if target not in starts:
                raise StreamError(f"no command starts at {target:#x}").at(offset, code.name)
            targets.add(target)
    return targets
