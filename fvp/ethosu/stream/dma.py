"""Decodes DMA transfers."""

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.operations import ON_CHIP, Dma, DmaIndices, DmaSide
from fvp.ethosu.stream import fields
from fvp.ethosu.stream.isa import Register
from fvp.ethosu.stream.registers import Registers

_U55_DIMENSIONS = {0: 1}
_U85_DIMENSIONS = {0: 1, 1: 2, 2: 3}
_INDEX_BYTES = 4


def dma(registers: Registers, _parameter: int) -> Dma:
    """Decode the transfer that `registers` describe."""
    if registers.npu.family == "u65" and (
        registers[fields.DMA_DIMENSIONS_M1] or registers[fields.U65_DMA_DESTINATION_DIMENSIONS_M1]
    ):
        raise NotModelledError("the U65's strided transfers are not modelled")
    modes = _U85_DIMENSIONS if registers.is_u85 else _U55_DIMENSIONS
    dimensions = registers.choice(fields.DMA_DIMENSIONS_M1, modes, "DMA stride mode")
    source = _side(registers, fields.DMA_SOURCE, dimensions)
    destination = _side(registers, fields.DMA_DESTINATION, dimensions)
    rows = registers[fields.DMA_ROWS] if dimensions >= 2 else 1
    planes = registers[fields.DMA_PLANES] if dimensions == 3 else 1
    row_bytes = registers.address(Register.DMA_LENGTH)
    if not rows * planes * row_bytes:
        raise StreamError("the transfer is empty")
    if source.indexed and destination.indexed:
        raise StreamError("a transfer cannot both gather and scatter")
    indices = None
    if source.indexed or destination.indexed:
        skip = registers.stride(Register.DMA_INDEX_SKIP) if dimensions == 3 else 0
        indices = DmaIndices(
            registers[fields.DMA_INDEX_REGION],
            registers.address(Register.DMA_INDEX),
            rows * _INDEX_BYTES + skip,
            registers[fields.DMA_INDEX_MAX],
        )
    return Dma(source, destination, planes, rows, row_bytes, indices)


def _side(registers: Registers, port: fields.DmaPort, dimensions: int) -> DmaSide:
    indexed = registers.is_u85 and bool(registers[port.indexed])
    return DmaSide(
        region=ON_CHIP if registers[port.on_chip] else registers[port.region],
        address=registers.address(port.address),
        row_stride=registers.stride(port.row_stride) if indexed or dimensions >= 2 else 0,
        plane_stride=registers.stride(port.plane_stride) if dimensions == 3 else 0,
        indexed=indexed,
    )
