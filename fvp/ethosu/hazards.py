"""Finds commands that would race on the NPU, though they are right when run in stream order.

The NPU has one queue for DMA transfers and one for kernel operations, which are all the others.
The two run side by side, and a command may still be at work until a wait retires it, or until its
queue has taken in as many newer commands as it holds. Two commands at work must share no byte that
either writes, except that kernel operations read and write in order. Those overlap by the number
of jobs that the block dependency allows, so there only a read can come too early.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from fvp.ethosu import limits
from fvp.ethosu import operations as op
from fvp.ethosu.accesses import Access, KernelOperation, accesses, first_shared_byte
from fvp.ethosu.errors import EmulatorError, StreamError
from fvp.ethosu.jobs import first_reads, last_writes
from fvp.ethosu.memory import region_name
from fvp.ethosu.npu import KERNEL_QUEUE_DEPTH, TABLE_MEMORY_BYTES, Npu
from fvp.ethosu.stream.isa import Opcode
from fvp.ethosu.stream.program import DecodedCommand, DecodedStream
from fvp.ethosu.units.batches import one_copy

# A read or write of the later command, one of the earlier, and the first byte that they share.
_Conflict = tuple[Access, Access, int]


def check_hazards(program: DecodedStream, same_memory: Mapping[int, int] | None = None) -> None:
    """Check that no command of `program` can race with another, on any path through its branches.

    Args:
        program: The decoded stream.
        same_memory: For each region that is another name for a region, that region.

    Raises:
        StreamError: A wait is missing, or a block dependency is too large.
    """
    npu, steps = program
    paths = [(0, _Queues(npu, same_memory or {}))]
    followed = set()
    while paths:
        position, queues = paths.pop()
        for step in map(steps.__getitem__, range(position, len(steps))):
            if isinstance(step.operation, op.Stop):
                break
            if not isinstance(step.operation, op.Branch):
                queues.take(step)
                continue
            if (way := (step.offset, queues.contents())) in followed:
                break
            followed.add(way)
            try:
                limits.require_within(len(followed), limits.MAX_PATHS, "paths through branches")
            except EmulatorError as error:
                raise error.at(step.offset, step.opcode.name) from None
            target = bisect_left(steps, step.operation.target, key=lambda step: step.offset)
            paths.append((target, queues.copy()))
            if not step.operation.conditional:
                break


class _Issued:
    """A command in a queue."""

    def __init__(self, npu: Npu, step: DecodedCommand) -> None:
        self._npu = npu
        self.step = step

    def __str__(self) -> str:
        return f"the {self.step.opcode.name} at offset {self.step.offset:#06x}"

    @property
    def operation(self) -> KernelOperation:
        """Return the operation of a command in the kernel queue."""
        assert isinstance(self.step.operation, KernelOperation)
        return self.step.operation

    @property
    def uses_table(self) -> bool:
        """Return whether a kernel operation looks its results up in on-chip memory."""
        return any(
            access.block.region == op.ON_CHIP and not access.writing for access in self.accesses
        )

    @cached_property
    def accesses(self) -> list[Access]:
        """Return what the command reads and writes, the U55's on-chip buffers included."""
        npu, found = self._npu, accesses(self.step.operation)
        if npu.is_u85 or isinstance(self.step.operation, op.Dma):
            return found
        spared = npu.reserves_table_memory or any(a.block.region == op.ON_CHIP for a in found)
        buffers = op.Span(op.ON_CHIP, 0, npu.on_chip_bytes - (TABLE_MEMORY_BYTES if spared else 0))
        return [*found, Access.of_span(buffers, writing=True)]


# What takes one place in a queue: one command, or a chain of U85 operations.
_Entry = tuple[_Issued, ...]


class _Queues:
    """The commands that may be at work at one point of a stream, oldest first."""

    def __init__(self, npu: Npu, same_memory: Mapping[int, int]) -> None:
        self._npu = npu
        self._same_memory = same_memory
        self._transfers: tuple[_Entry, ...] = ()
        self._kernels: tuple[_Entry, ...] = ()

    def copy(self) -> "_Queues":
        """Return queues that hold the same commands."""
        twin = _Queues(self._npu, self._same_memory)
        twin._transfers, twin._kernels = self._transfers, self._kernels
        return twin

    def contents(self) -> tuple[int, ...]:
        """Return the offsets of the commands."""
        return tuple(
            issued.step.offset for entry in self._transfers + self._kernels for issued in entry
        )

    def take(self, step: DecodedCommand) -> None:
        """Apply a wait, or check and queue an operation. Raises StreamError for a hazard."""
        operation = step.operation
        if isinstance(operation, op.CopyBatch):
            for copy in self._copies_that_matter(step, operation):
                self.take(copy)
        elif not isinstance(operation, op.Wait):
            start = self._start_transfer if isinstance(operation, op.Dma) else self._start_kernel
            try:
                start(_Issued(self._npu, step))
            except EmulatorError as error:
                raise error.at(step.offset, step.opcode.name) from None
        elif step.opcode is Opcode.DMA_WAIT:
            self._transfers = _newest(self._transfers, operation.remaining)
        else:
            self._kernels = _newest(self._kernels, operation.remaining)

    def _start_transfer(self, issued: _Issued) -> None:
        transfers = _newest(self._transfers, self._npu.dma_queue_depth - 1)
        self._require_no_conflict(issued, transfers, Opcode.DMA_WAIT)
        self._require_no_conflict(issued, self._kernels, Opcode.KERNEL_WAIT)
        self._transfers = (*transfers, (issued,))

    def _start_kernel(self, issued: _Issued) -> None:
        self._require_no_conflict(issued, self._transfers, Opcode.DMA_WAIT)
        earlier = self._kernels
        chain: _Entry = (issued,)
        if earlier and _is_chained_on(earlier[-1][-1]):
            limits.require_within(len(earlier[-1]) + 1, limits.MAX_CHAIN, "chained operations")
            earlier, chain = earlier[:-1], (*earlier[-1], issued)
        earlier = _newest(earlier, KERNEL_QUEUE_DEPTH - 1)
        if earlier and chain[0].step.blocks.dependency:
            self._require_safe_overlap(chain, earlier[-1])
        self._kernels = (*earlier, chain)

    def _require_no_conflict(self, issued: _Issued, queue: Sequence[_Entry], wait: Opcode) -> None:
        for newer, entry in enumerate(reversed(queue)):
            for earlier in entry:
                if conflict := self._conflict(issued.accesses, earlier.accesses):
                    race = _describe(conflict, earlier)
                    raise StreamError(f"{race}; {wait.name} {newer} is missing between them")

    def _require_safe_overlap(self, chain: _Entry, before: _Entry) -> None:
        """Check the block dependency between `before` and the newest operation of `chain`."""
        issued, earlier, allowed = chain[-1], before[-1], chain[0].step.blocks.dependency
        too_large = f"the block dependency is {allowed}, and must be at most"
        if not self._npu.reserves_table_memory and earlier.uses_table and not issued.uses_table:
            raise StreamError(
                f"its buffers overwrite the table that {earlier} may still be reading;"
                f" {too_large} 0"
            )
        reads = [access for access in issued.accesses if not access.writing]
        if not any(self._ranges_that_meet(reads, earlier.accesses)):
            return
        writes, jobs = (
            list(islice(find(self._npu, _operations(entry), entry[0].step.blocks.size), allowed))
            for find, entry in ((last_writes, before), (first_reads, chain))
        )
        # Job n may start while the last `allowed - n` jobs of the earlier operation are at work.
        for safe in range(allowed):
            for number, job in enumerate(jobs[: safe + 1]):
                if safe - number < len(writes) and (
                    conflict := self._conflict(job, writes[safe - number])
                ):
                    raise StreamError(f"{_describe(conflict, earlier)}; {too_large} {safe}")

    def _copies_that_matter(
        self, step: DecodedCommand, batch: op.CopyBatch
    ) -> Iterator[DecodedCommand]:
        """Yield a batch's copies, without the middle ones if none of those can meet a hazard."""
        source, destination, *_ = touched = _Issued(self._npu, step).accesses
        transfers = [access for (issued,) in self._transfers for access in issued.accesses]
        numbers: Sequence[int] = range(len(batch.offsets))
        if not self._conflict(touched, transfers) and not (
            step.blocks.dependency and self._conflict([source], [destination])
        ):
            numbers = [0, *numbers[1:][-KERNEL_QUEUE_DEPTH:]]
        for number in numbers:
            yield step._replace(offset=batch.offsets[number], operation=one_copy(batch, number))

    def _conflict(self, later: Sequence[Access], earlier: Sequence[Access]) -> _Conflict | None:
        for one, other in self._ranges_that_meet(later, earlier):
            if (address := first_shared_byte(one, other)) is not None:
                return one, other, address
        return None

    def _ranges_that_meet(
        self, later: Sequence[Access], earlier: Sequence[Access]
    ) -> Iterator[tuple[Access, Access]]:
        """Yield the pairs with a write whose address ranges overlap in the same memory."""
        memory = self._same_memory.get
        for one in later:
            for other in earlier:
                if (
                    one.start < other.end
                    and other.start < one.end
                    and (one.writing or other.writing)
                ):
                    region, other_region = one.block.region, other.block.region
                    if memory(region, region) == memory(other_region, other_region):
                        yield one, other


def _newest(queue: tuple[_Entry, ...], count: int) -> tuple[_Entry, ...]:
    return queue[-count:] if count else ()


def _operations(entry: _Entry) -> list[KernelOperation]:
    return [issued.operation for issued in entry]


def _is_chained_on(issued: _Issued) -> bool:
    output = issued.operation.output
    return output is not None and isinstance(output.ofm.storage, op.Chained)


def _describe(conflict: _Conflict, earlier: _Issued) -> str:
    access, other, address = conflict
    return (
        f"{'writes' if access.writing else 'reads'} byte {address:#x}"
        f" of {region_name(access.block.region)},"
        f" which {earlier} may still be {'writing' if other.writing else 'reading'}"
    )
