"""DMA: plain and strided copies, gather and scatter."""

import numpy as np

from fvp.ethosu.errors import StreamError
from fvp.ethosu.memory import Strided
from fvp.ethosu.operations import INT32, UINT8, Dma, DmaIndices, DmaSide
from fvp.ethosu.state import State

_BYTES_PER_ELEMENT = 8  # the size limit counts 64-bit values


def side_block(dma: Dma, side: DmaSide, highest_index: int) -> Strided:
    """Return the bytes that one `side` of `dma` reaches, as planes of rows."""
    rows = highest_index + 1 if side.indexed else dma.rows
    shape, strides = (dma.planes, rows, dma.row_bytes), (side.plane_stride, side.row_stride, 1)
    return Strided(side.region, side.address, UINT8, shape, strides)


def index_block(dma: Dma, indices: DmaIndices) -> Strided:
    """Return the block of memory that holds the `indices` of `dma`."""
    strides = (indices.plane_stride, INT32.bits // 8)
    return Strided(indices.region, indices.address, INT32, (dma.planes, dma.rows), strides)


def transfer(dma: Dma, state: State) -> None:
    """Execute `dma` on `state`. Raises StreamError for an index that is out of range."""
    indices = np.zeros((1, 1), np.int64)
    if dma.indices is not None:
        stored = state.memory.view(index_block(dma, dma.indices))
        state.reserve((dma.planes, dma.rows, 1))
        indices = stored.astype(np.int64)
        outside = indices[(indices < 0) | (indices > dma.indices.maximum)]
        if outside.size:
            raise StreamError(f"index {outside[0]} is outside 0..{dma.indices.maximum}")
    highest = int(indices.max())
    source = state.memory.view(side_block(dma, dma.source, highest))
    destination = state.memory.view(side_block(dma, dma.destination, highest), writing=True)
    state.reserve((dma.planes, dma.rows, -(-dma.row_bytes // _BYTES_PER_ELEMENT)))
    planes = np.arange(dma.planes)[:, None]
    data = source[planes, indices] if dma.source.indexed else source.copy()
    if dma.destination.indexed:
        destination[planes, indices] = data
    else:
        destination[...] = data
