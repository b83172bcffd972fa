"""Decodes the registers for scaling, activation and storing a result."""

from enum import IntEnum

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.npu import TABLE_MEMORY_BYTES
from fvp.ethosu.operations import (
    INT8,
    INT16,
    INT32,
    UINT8,
    ChannelScales,
    Curve,
    ElementType,
    Output,
    Rounding,
    Scale,
    Shape,
    Table,
)
from fvp.ethosu.stream import fields
from fvp.ethosu.stream.feature_maps import feature_map
from fvp.ethosu.stream.fields import ScaleFields
from fvp.ethosu.stream.registers import Registers, meaning_of
from fvp.ethosu.units.tables import table_bytes

Activation = tuple[tuple[int, int] | None, Table | Curve | None]

_U55_ROUNDINGS = {0: Rounding.DOUBLE, 1: Rounding.TOWARDS_ZERO, 2: Rounding.NATURAL}
_U85_ROUNDINGS = {
    0: Rounding.DOUBLE,
    1: Rounding.NATURAL,
    2: Rounding.DOUBLE_ASYMMETRIC,
    3: Rounding.SYMMETRIC,
    4: Rounding.TOWARDS_ZERO,
    5: Rounding.DOWNWARDS,
}
_HWC = (0, 1, 2)
_AXIS_ORDERS = {0: _HWC, 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_REVERSED_AXES = {0: None, 1: 0, 2: 1, 3: 2}

_U55_FORCED_RANGES = {0: None, 2: UINT8, 3: INT8, 5: INT16}
_U55_TABLE_SLOT_BYTES = 256
_U55_TABLE_TYPES = {(UINT8, UINT8), (INT8, INT8), (INT8, INT32), (INT16, INT16)}
_U85_TABLE_TYPES = {
    1: (UINT8, UINT8),
    4: (INT8, INT8),
    5: (INT8, INT16),
    7: (INT8, INT32),
    8: (INT16, INT16),
    9: (INT16, INT32),
}


class U55Function(IntEnum):
    """The U55's codes for activation functions."""

    CLAMP = 0
    TANH = 3
    SIGMOID = 4
    FIRST_TABLE = 16
    LAST_TABLE = 23


class U85Function(IntEnum):
    """The U85's codes for activation functions, other than its tables."""

    CLAMP = 0
    TANH = 10
    SIGMOID = 11


def rounding(registers: Registers, scale_fields: ScaleFields) -> Rounding:
    """Decode the rounding mode in `scale_fields`."""
    modes = _U85_ROUNDINGS if registers.is_u85 else _U55_ROUNDINGS
    return registers.choice(scale_fields.rounding, modes, "rounding mode")


def scale(registers: Registers, scale_fields: ScaleFields) -> Scale:
    """Decode the scale in `scale_fields`."""
    return Scale(
        registers[scale_fields.multiplier],
        registers[scale_fields.shift],
        rounding(registers, scale_fields),
        registers[scale_fields.double_rounding_point],
    )


def accumulator_scale(registers: Registers, accumulator_bits: int) -> Scale | ChannelScales:
    """Decode the OFM scale register or the per-channel records, whichever the stream selects."""
    ofm_scale = fields.U85_OFM_SCALE if registers.is_u85 else fields.U55_OFM_SCALE
    if registers[fields.OFM_USES_SCALE_REGISTER]:
        return scale(registers, ofm_scale)
    records = registers.spans(fields.SCALE_REGION, fields.SCALE_STREAMS[: registers.cores])
    mode = rounding(registers, ofm_scale)
    if not registers.is_u85:
        return ChannelScales(records, 5, 32, mode, 0)
    bias_bytes, multiplier_bits = (4, 31) if accumulator_bits == 32 else (6, 15)
    point = registers[ofm_scale.double_rounding_point]
    return ChannelScales(records, bias_bytes, multiplier_bits, mode, point)


def output(registers: Registers, shape: Shape, scaling: Scale | ChannelScales) -> Output:
    """Decode how a result of this `shape` is activated and stored, after its `scaling`."""
    if not registers.is_u85:
        ofm = feature_map(registers, fields.OFM, shape)
        clamp, table = _u55_activation(registers, ofm.type)
        if clamp is None and table is None:
            # A 32-bit result only saturates. It ignores the clamp registers and the zero point.
            clamp, ofm = ofm.type.bounds, ofm._replace(zero_point=0)
        return Output(scaling, clamp, table, None, _HWC, ofm)
    order = registers.choice(fields.U85_TRANSPOSE, _AXIS_ORDERS, "transpose")
    reversed_axis = _REVERSED_AXES[registers[fields.U85_REVERSE]]
    if reversed_axis is not None and order != _HWC:
        raise StreamError("an output cannot be both reversed and transposed")
    ofm = feature_map(registers, fields.OFM, (shape[order[0]], shape[order[1]], shape[order[2]]))
    return Output(scaling, *_u85_activation(registers, ofm.type), reversed_axis, order, ofm)


def _clamp(registers: Registers, element: ElementType) -> tuple[int, int]:
    lowest, highest = element.bounds
    low = max(lowest, registers.integer(fields.ACTIVATION_MIN, signed=element.signed))
    high = min(highest, registers.integer(fields.ACTIVATION_MAX, signed=element.signed))
    if low > high:
        raise NotModelledError(f"the effect of the empty clamp range {low}..{high} is not known")
    return low, high


def _curve(registers: Registers, stored: ElementType, curve: Curve) -> Activation:
    if stored != INT16 or registers[fields.OFM.zero_point]:
        raise NotModelledError("tanh and sigmoid are modelled for int16 without a zero point only")
    if _clamp(registers, stored) != stored.bounds:
        raise NotModelledError("a clamp together with tanh or sigmoid is not modelled")
    return None, curve


def _u55_activation(registers: Registers, stored: ElementType) -> Activation:
    clamped = registers.choice(fields.U55_FORCED_RANGE, _U55_FORCED_RANGES, "clamp range") or stored
    function = registers[fields.ACTIVATION_FUNCTION]
    if function == U55Function.CLAMP:
        return (_clamp(registers, clamped) if clamped.bits < 32 else None), None
    if function in (U55Function.TANH, U55Function.SIGMOID):
        return _curve(registers, stored, Curve(function == U55Function.TANH, None))
    if not U55Function.FIRST_TABLE <= function <= U55Function.LAST_TABLE:
        raise StreamError(f"undefined activation function {function}")
    if (clamped, stored) not in _U55_TABLE_TYPES:
        raise NotModelledError(f"a U55 table from {clamped} to {stored} is not modelled")
    first_slot = registers.npu.on_chip_bytes - TABLE_MEMORY_BYTES
    address = first_slot + (function - U55Function.FIRST_TABLE) * _U55_TABLE_SLOT_BYTES
    return _clamp(registers, clamped), Table(address, clamped, stored)


def _u85_activation(registers: Registers, stored: ElementType) -> Activation:
    function = registers[fields.ACTIVATION_FUNCTION]
    unclamped = registers[fields.U85_UNCLAMPED]
    if function == U85Function.CLAMP:
        return (None if unclamped else _clamp(registers, stored)), None
    if function in (U85Function.TANH, U85Function.SIGMOID):
        address = registers[fields.U85_TABLE_NUMBER] * TABLE_MEMORY_BYTES
        return _curve(registers, stored, Curve(function == U85Function.TANH, address))
    index, entry = meaning_of(function, _U85_TABLE_TYPES, "activation function")
    table = Table(registers[fields.U85_TABLE_NUMBER] * table_bytes(index, entry), index, entry)
    return (index.bounds if unclamped else _clamp(registers, index)), table
