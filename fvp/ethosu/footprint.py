"""How much of a region a program uses, for the regions whose size the blob does not give."""

from collections.abc import Iterator

from fvp.ethosu.memory import blocks
from fvp.ethosu.operations import CopyBatch, Dma, FeatureMap, Kernel, Span, Tiled
from fvp.ethosu.stream.program import DecodedStream
from fvp.ethosu.units.batches import one_copy
from fvp.ethosu.units.dma import index_block, side_block


def bytes_used(program: DecodedStream, region: int) -> int:
    """Return the address after the last byte of `region` that `program` can touch."""
    ends = (end for step in program.steps for end in _ends(step.operation, region))
    return max(ends, default=0)


def _ends(part: tuple[object, ...], region: int) -> Iterator[int]:
    """Yield where each access to the region ends, for an operation or any part of one."""
    if isinstance(part, FeatureMap):
        if isinstance(part.storage, Tiled) and part.storage.region == region:
            for _, block in blocks(part.storage, part.type, part.shape[2]):
                yield block.extent()[1]
    elif isinstance(part, CopyBatch):
        for addresses in (part.sources, part.destinations):
            yield from _ends(one_copy(part, addresses.index(max(addresses))), region)
    elif isinstance(part, Span):
        if part.region == region:
            yield part.address + part.length
    elif isinstance(part, Dma):
        highest = part.indices.maximum if part.indices else 0
        reached = [side_block(part, side, highest) for side in (part.source, part.destination)]
        if part.indices:
            reached.append(index_block(part, part.indices))
        yield from (block.extent()[1] for block in reached if block.region == region)
    else:
        for member in part:
            if isinstance(member, tuple) and not isinstance(member, Kernel):
                yield from _ends(member, region)
