"""Decodes the registers that say where a feature map is."""

from enum import IntEnum

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.operations import (
    BRICK_CHANNELS,
    Chained,
    ElementType,
    FeatureMap,
    Immediate,
    Shape,
    Tile,
    Tiled,
)
from fvp.ethosu.stream import fields
from fvp.ethosu.stream.fields import Field, Port
from fvp.ethosu.stream.registers import Registers


class Storage(IntEnum):
    """The U85's codes for where a feature map is kept."""

    FOUR_TILES = 0
    THREE_TILES = 1
    CHAINED = 2
    NONE = 3


_ELEMENT_TYPES = [[ElementType(signed, 8 << size) for size in range(4)] for signed in (False, True)]
_IS_BRICK_LAYOUT = {0: False, 1: True}


def output_shape(registers: Registers) -> Shape:
    """Return the shape that is computed, before any transpose."""
    return (
        registers[fields.OFM_HEIGHT_M1] + 1,
        registers[fields.OFM_WIDTH_M1] + 1,
        registers[fields.OFM_DEPTH_M1] + 1,
    )


def element_type(registers: Registers, port: Port) -> ElementType:
    """Return the element type of the feature map at `port`."""
    element = _ELEMENT_TYPES[registers[port.signed]][registers[port.log2_bytes]]
    if element.bits == 64 and not element.signed:
        raise NotModelledError("unsigned 64-bit feature maps are not modelled")
    return element


def feature_map(registers: Registers, port: Port, shape: Shape) -> FeatureMap:
    """Decode the feature map at `port`, given the `shape` that the operation implies."""
    element = element_type(registers, port)
    zero_point = registers.integer(port.zero_point, signed=element.signed)
    storage = registers[port.storage] if registers.is_u85 else Storage.FOUR_TILES
    if storage == Storage.FOUR_TILES:
        return FeatureMap(shape, element, zero_point, _tiled(registers, port, shape, element))
    if storage == Storage.CHAINED:
        return FeatureMap(shape, element, zero_point, Chained(registers[port.region]))
    if storage == Storage.THREE_TILES:
        raise NotModelledError("the three-tile layout is not modelled")
    raise StreamError(f"{port.storage.register.name} gives no storage to a map that is used")


def scalar(registers: Registers, port: Port, value: Field) -> FeatureMap:
    """Decode the constant in the field `value`, with the type and the zero point of `port`."""
    element = element_type(registers, port)
    zero_point = registers.integer(port.zero_point, signed=element.signed)
    constant = Immediate(registers.integer(value, signed=element.signed))
    return FeatureMap((1, 1, 1), element, zero_point, constant)


def _tiled(registers: Registers, port: Port, shape: Shape, element: ElementType) -> Tiled:
    region, tiles = registers[port.region], _tiles(registers, port, shape)
    stride_y = registers.stride(port.stride_y)
    if registers.choice(port.layout, _IS_BRICK_LAYOUT, "layout"):
        brick_bytes = BRICK_CHANNELS * element.bits // 8
        return Tiled(region, tiles, stride_y, brick_bytes, registers.stride(port.stride_c))
    return Tiled(region, tiles, stride_y, registers.stride(port.stride_x), None)


def _tiles(registers: Registers, port: Port, shape: Shape) -> tuple[Tile, ...]:
    """Return the tiles that are not empty. 0 and 2 make the left column, 1 and 3 the right."""
    height, width, _ = shape
    split = min(width, registers[port.width0_m1] + 1)
    columns = ((0, split, port.height0_m1), (split, width - split, port.height1_m1))
    tiles = []
    for column, (left, tile_width, height_m1) in enumerate(columns):
        if not tile_width or not height:
            continue
        upper = min(height, registers[height_m1] + 1)
        tiles.append(Tile(0, left, upper, tile_width, registers.address(port.bases[column])))
        if height > upper:
            address = registers.address(port.bases[column + 2])
            tiles.append(Tile(upper, left, height - upper, tile_width, address))
    return tuple(tiles)
