"""Decodes elementwise operations, whose scaling differs most between the two NPUs."""

from enum import IntEnum, IntFlag

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.operations import UNIT_SCALE, Elementwise, FeatureMap, Operand, Scale, Shape
from fvp.ethosu.operations import ElementwiseMode as Mode
from fvp.ethosu.stream import fields, outputs
from fvp.ethosu.stream.feature_maps import element_type, feature_map, output_shape, scalar
from fvp.ethosu.stream.fields import Field, Port
from fvp.ethosu.stream.registers import Registers, meaning_of


class Broadcast(IntFlag):
    """The axes along which an operand is repeated."""

    HEIGHT = 1
    WIDTH = 2
    CHANNELS = 4
    SCALAR = 8  # U85


class U55Scaling(IntEnum):
    """How the U55 scales the operands of an addition or subtraction."""

    NARROW_FACTORS = 0
    WIDE_FOR_A = 1
    WIDE_FOR_B = 2


_U85_MODES = {int(mode): mode for mode in Mode}
_U55_MODES = {int(mode): mode for mode in Mode if mode <= Mode.SHIFT_LEFT}
_U55_SCALINGS = {int(scaling): scaling for scaling in U55Scaling}
_UNARY = {Mode.LEAKY_RELU, Mode.ABS, Mode.LEADING_ZEROS, Mode.NOT}
_U55_SCALED_OUTPUT = {Mode.MULTIPLY, Mode.ADD, Mode.SUBTRACT, Mode.ABS}
_U85_UNSCALED_INPUT = {Mode.MULTIPLY, Mode.DIVIDE}
_U85_UNSCALED_OUTPUT = {Mode.SHIFT_RIGHT, Mode.SHIFT_LEFT, Mode.LOGICAL_SHIFT_RIGHT, Mode.DIVIDE}
# By input width: the left shift that TFLite gives both operands of an addition.
_U55_ADDITION_HEADROOM = {8: 20, 16: 15}


def elementwise(registers: Registers, parameter: int) -> Elementwise:
    """Decode the elementwise operation that `registers` describe. `parameter` is its mode."""
    modes = _U85_MODES if registers.is_u85 else _U55_MODES
    mode = meaning_of(parameter, modes, "elementwise mode")
    if registers[fields.IFM_UPSCALE]:
        raise NotModelledError("upscaling the input of an elementwise operation is not modelled")
    decode = _u85_elementwise if registers.is_u85 else _u55_elementwise
    operation = decode(registers, mode, output_shape(registers))
    if any(operand.source.type.bits > 32 for operand in operation.operands):
        raise NotModelledError("64-bit elementwise operands are not modelled")
    return operation


def _broadcast_shape(shape: Shape, axes: int) -> Shape:
    return (
        1 if axes & Broadcast.HEIGHT.value else shape[0],
        1 if axes & Broadcast.WIDTH.value else shape[1],
        1 if axes & Broadcast.CHANNELS.value else shape[2],
    )


def _u85_elementwise(registers: Registers, mode: Mode, shape: Shape) -> Elementwise:
    sources = [_u85_source(registers, fields.IFM, fields.U85_IFM_BROADCAST, shape)]
    if mode is Mode.LEAKY_RELU:
        sources.append(sources[0])
    elif mode not in _UNARY:
        sources.append(_u85_source(registers, fields.IFM2, fields.U85_IFM2_BROADCAST, shape))
    operands = tuple(
        Operand(
            source, UNIT_SCALE if mode in _U85_UNSCALED_INPUT else outputs.scale(registers, scale)
        )
        for source, scale in zip(
            sources, (fields.U85_IFM_SCALE, fields.U85_IFM2_SCALE), strict=False
        )
    )
    scale = outputs.scale(registers, fields.U85_OFM_SCALE)
    rounding = scale.rounding
    if mode in _U85_UNSCALED_OUTPUT:
        scale = UNIT_SCALE
    elif mode is Mode.MULTIPLY and sources[0].type.bits == 32:
        scale = scale._replace(multiplier=1)
    return Elementwise(mode, shape, operands, rounding, outputs.output(registers, shape, scale))


def _u85_source(registers: Registers, port: Port, broadcast: Field, shape: Shape) -> FeatureMap:
    axes = registers[broadcast]
    if axes == Broadcast.SCALAR:
        return scalar(registers, port, fields.U85_SCALAR)
    if axes > Broadcast.SCALAR:
        raise StreamError(f"undefined broadcast mode {axes}")
    return feature_map(registers, port, _broadcast_shape(shape, axes))


def _u55_elementwise(registers: Registers, mode: Mode, shape: Shape) -> Elementwise:
    ifm = feature_map(registers, fields.IFM, shape)
    operands: tuple[Operand, ...]
    if mode is Mode.LEAKY_RELU:
        slope = outputs.scale(registers, fields.U55_OFM_SCALE)
        operands = (Operand(ifm, UNIT_SCALE), Operand(ifm, slope))
    elif mode in _UNARY:
        operands = (Operand(ifm, UNIT_SCALE),)
    else:
        ifm2 = _u55_second_source(registers, shape)
        a, b = (ifm2, ifm) if registers[fields.U55_OPERANDS_SWAPPED] else (ifm, ifm2)
        scale_a = scale_b = UNIT_SCALE
        if mode in (Mode.ADD, Mode.SUBTRACT) and ifm.type.bits < 32:
            scale_a, scale_b = _u55_addition_scales(registers, ifm.type.bits)
        operands = (Operand(a, scale_a), Operand(b, scale_b))
    scale = UNIT_SCALE
    if mode in _U55_SCALED_OUTPUT and registers[fields.OFM_USES_SCALE_REGISTER]:
        scale = outputs.scale(registers, fields.U55_OFM_SCALE)
        if 32 in (ifm.type.bits, element_type(registers, fields.OFM).bits):
            scale = scale._replace(multiplier=1)
    rounding = outputs.rounding(registers, fields.U55_OFM_SCALE)
    return Elementwise(mode, shape, operands, rounding, outputs.output(registers, shape, scale))


def _u55_second_source(registers: Registers, shape: Shape) -> FeatureMap:
    if registers[fields.U55_IFM2_IS_SCALAR]:
        return scalar(registers, fields.IFM2, fields.U55_SCALAR)
    axes = registers[fields.U55_BROADCAST_AXES]
    return feature_map(registers, fields.IFM2, _broadcast_shape(shape, axes))


def _u55_addition_scales(registers: Registers, input_bits: int) -> tuple[Scale, Scale]:
    scaling = registers.choice(fields.U55_OPERAND_SCALING, _U55_SCALINGS, "operand scaling mode")
    if scaling is U55Scaling.NARROW_FACTORS:
        factors = registers[fields.U55_OPERAND_A_FACTOR], registers[fields.U55_OPERAND_B_FACTOR]
        return Scale(factors[0]), Scale(factors[1])
    headroom = _U55_ADDITION_HEADROOM[input_bits]
    wide = outputs.scale(registers, fields.U55_WIDE_OPERAND_SCALE)
    wide = wide._replace(double_rounding_point=headroom)
    fixed = Scale(1 << headroom - 1)
    return (wide, fixed) if scaling is U55Scaling.WIDE_FOR_A else (fixed, wide)
