"""The bytes that an operation reads and writes, known from its registers alone."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu import limits
from fvp.ethosu import operations as op
from fvp.ethosu.memory import Strided, blocks
from fvp.ethosu.units.batches import at_every_address
from fvp.ethosu.units.dma import index_block, side_block
from fvp.ethosu.units.tables import table_span

KernelOperation = op.Convolution | op.Pool | op.Elementwise | op.Resize


class Access(NamedTuple):
    """A block of memory that is read or written, with its first byte and the one after its last."""

    block: Strided
    writing: bool
    start: int
    end: int

    @classmethod
    def of(cls, block: Strided, *, writing: bool = False) -> "Access":
        """Return the access to `block`."""
        return cls(block, writing, *block.extent())

    @classmethod
    def of_span(cls, span: op.Span, *, writing: bool = False) -> "Access":
        """Return the access to every byte of `span`."""
        block = Strided(span.region, span.address, op.UINT8, (span.length,), (1,))
        return cls(block, writing, span.address, span.address + span.length)

    def whole_range(self) -> "Access":
        """Return this access with the gaps between its elements included."""
        span = op.Span(self.block.region, self.start, self.end - self.start)
        return Access.of_span(span, writing=self.writing)


def accesses(operation: op.Operation) -> list[Access]:
    """Return what `operation` reads and writes.

    A gather or scatter counts as touching every row that an index may name, and a batch of copies
    as touching everything between its lowest and its highest address.
    """
    if isinstance(operation, op.Dma):
        return list(_dma_accesses(operation))
    if isinstance(operation, op.CopyBatch):
        first = operation.first
        assert first.ifm is not None and first.output is not None
        source = Access.of(at_every_address(first.ifm, operation.sources))
        target = Access.of(at_every_address(first.output.ofm, operation.destinations), writing=True)
        return [source.whole_range(), target.whole_range(), *map(Access.of_span, spans_read(first))]
    if not isinstance(operation, KernelOperation):
        return []
    found = [Access.of_span(span) for span in spans_read(operation)]
    for feature_map in _sources(operation):
        found += map_accesses(feature_map)
    if operation.output is not None:
        found += map_accesses(operation.output.ofm, writing=True)
    return found


def map_accesses(feature_map: op.FeatureMap, *, writing: bool = False) -> list[Access]:
    """Return the accesses to a whole feature map. One that is not in memory has none."""
    shape, element, _, storage = feature_map
    if not isinstance(storage, op.Tiled):
        return []
    return [Access.of(block, writing=writing) for _, block in blocks(storage, element, shape[2])]


def spans_read(operation: KernelOperation) -> list[op.Span]:
    """Return where the encoded weights, the scales and the table of `operation` lie."""
    spans: list[op.Span] = []
    if isinstance(operation, op.Convolution) and isinstance(operation.weights, op.EncodedWeights):
        spans += operation.weights.streams
    if (output := operation.output) is not None:
        if isinstance(output.scale, op.ChannelScales):
            spans += output.scale.records
        if output.table is not None:
            spans.append(table_span(output.table))
    return [span for span in spans if span.length]


def first_shared_byte(one: Access, other: Access) -> int | None:
    """Return the lowest address that both accesses touch, or None. Regions are not compared.

    Accesses that interleave, such as the parts of a concatenation, share no byte.
    """
    if one.start >= other.end or other.start >= one.end:
        return None
    (starts, length), (other_starts, other_length) = _runs(one), _runs(other)
    # For each run, the first of the other's that ends after it starts.
    following = np.searchsorted(other_starts, starts - other_length, side="right")
    nearest = np.append(other_starts, one.end)[following]
    shared = np.maximum(starts, nearest)[nearest < starts + length]
    return int(shared.min()) if shared.size else None


def _runs(access: Access) -> tuple[NDArray[np.int64], int]:
    """Return the sorted starts of the unbroken runs of bytes in `access`, and their length."""
    block = access.block
    length, apart = block.element.bits // 8, []
    for stride, size in sorted(zip(map(abs, block.strides), block.shape, strict=True)):
        if stride <= length:
            length += (size - 1) * stride
        elif size > 1:
            apart.append((stride, size))
    limits.require_within(prod(size for _, size in apart), limits.MAX_ELEMENTS, "runs of bytes")
    starts = np.array([access.start])
    for stride, size in apart:
        starts = np.add.outer(np.arange(size) * stride, starts).ravel()
    return np.sort(starts), length


def _sources(operation: KernelOperation) -> list[op.FeatureMap]:
    if isinstance(operation, op.Elementwise):
        return [operand.source for operand in operation.operands]
    if isinstance(operation, op.Resize):
        return [operation.ifm]
    weights = operation.weights if isinstance(operation, op.Convolution) else None
    candidates = (operation.ifm, weights, operation.accumulators.start)
    return [source for source in candidates if isinstance(source, op.FeatureMap)]


def _dma_accesses(dma: op.Dma) -> Iterator[Access]:
    highest = dma.indices.maximum if dma.indices else 0
    for side, writing in ((dma.source, False), (dma.destination, True)):
        access = Access.of(side_block(dma, side, highest), writing=writing)
        yield access.whole_range() if side.indexed else access
    if dma.indices:
        yield Access.of(index_block(dma, dma.indices))
