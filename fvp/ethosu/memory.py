"""The regions and the on-chip memory, behind bounds checks."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu.errors import StreamError
from fvp.ethosu.operations import BRICK_CHANNELS, ON_CHIP, ElementType, Span, Tiled

CONSTANTS_REGION = 0
SCRATCH_REGION = 1
FAST_SCRATCH_REGION = 2
PERSISTENT_REGION = 5

_DTYPES = {
    ElementType(signed, 8 * size): np.dtype(f"<{'i' if signed else 'u'}{size}")
    for signed in (False, True)
    for size in (1, 2, 4, 8)
}


def dtype_of(element: ElementType) -> np.dtype[Any]:
    """Return NumPy's little-endian dtype for `element`."""
    return _DTYPES[element]


def region_name(region: int) -> str:
    """Return what messages call `region`."""
    return "on-chip memory" if region == ON_CHIP else f"region {region}"


class Strided(NamedTuple):
    """A block of elements, none of whose sizes is zero."""

    region: int
    address: int
    element: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def extent(self) -> tuple[int, int]:
        """Return the first byte that is touched, and the one after the last."""
        start = end = self.address
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                start += (size - 1) * stride
            else:
                end += (size - 1) * stride
        return start, end + self.element.bits // 8


def blocks(
    storage: Tiled, element: ElementType, channels: int
) -> Iterator[tuple[tuple[slice, slice, slice], Strided]]:
    """Yield the strided blocks that make up a feature map, each with its place in the map."""
    region, tiles, stride_y, stride_x, brick_stride = storage
    size = element.bits // 8
    bricks = 0 if brick_stride is None else channels // BRICK_CHANNELS
    in_bricks = bricks * BRICK_CHANNELS
    for top, left, height, width, address in tiles:
        rows, columns = slice(top, top + height), slice(left, left + width)
        if bricks and brick_stride is not None:
            shape = (height, width, bricks, BRICK_CHANNELS)
            strides = (stride_y, stride_x, brick_stride, size)
            place = (rows, columns, slice(0, in_bricks))
            yield place, Strided(region, address, element, shape, strides)
            address += bricks * brick_stride
        if in_bricks < channels:
            rest = (height, width, channels - in_bricks)
            place = (rows, columns, slice(in_bricks, channels))
            yield place, Strided(region, address, element, rest, (stride_y, stride_x, size))


class Memory:
    """The memory of one run. An access that the stream may not make raises StreamError."""

    def __init__(self, regions: Mapping[int, bytearray | bytes], on_chip_bytes: int) -> None:
        self._regions = {**regions, ON_CHIP: bytearray(on_chip_bytes)}
        self._on_chip_loaded = bytearray(on_chip_bytes)

    def read(self, span: Span) -> bytes:
        """Return a copy of the bytes in `span`."""
        start, end = span.address, span.address + span.length
        return bytes(self._checked(span.region, start, end, writing=False)[start:end])

    def view(self, block: Strided, *, writing: bool = False) -> NDArray[Any]:
        """Return `block` as an array that shares the memory. Set `writing` to change it."""
        buffer = self._checked(block.region, *block.extent(), writing=writing)
        dtype = _DTYPES[block.element]
        return np.ndarray(block.shape, dtype, buffer, block.address, block.strides)

    def _checked(self, region: int, start: int, end: int, *, writing: bool) -> bytearray | bytes:
        buffer = self._regions.get(region)
        if buffer is None:
            raise _fault(region, start, end, writing, "which was not provided")
        if start < 0 or end > len(buffer):
            raise _fault(region, start, end, writing, f"which has {len(buffer):#x} bytes")
        if writing and (region == CONSTANTS_REGION or isinstance(buffer, bytes)):
            raise _fault(region, start, end, writing, "which holds constants")
        if region == ON_CHIP:
            if writing:
                self._on_chip_loaded[start:end] = b"\x01" * (end - start)
            elif 0 in self._on_chip_loaded[start:end]:
                raise _fault(region, start, end, writing, "which no DMA has filled")
        return buffer


def _fault(region: int, start: int, end: int, writing: bool, reason: str) -> StreamError:
    verb = "writes" if writing else "reads"
    return StreamError(f"{verb} bytes {start:#x} to {end:#x} of {region_name(region)}, {reason}")
