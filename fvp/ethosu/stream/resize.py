"""Decodes the U85's resize operation."""

from fvp.ethosu.errors import NotModelledError
from fvp.ethosu.operations import Resize, ResizeMode, Sampling
from fvp.ethosu.stream import fields, outputs
from fvp.ethosu.stream.feature_maps import feature_map, output_shape
from fvp.ethosu.stream.registers import Registers, meaning_of

_MODES = {int(mode): mode for mode in ResizeMode}


def resize(registers: Registers, parameter: int) -> Resize:
    """Decode the resize that `registers` describe. `parameter` is its mode."""
    mode = meaning_of(parameter, _MODES, "resize mode")
    if mode is ResizeMode.REPLICATE:
        raise NotModelledError("resizing by replication is not modelled")
    shape = output_shape(registers)
    height = registers[fields.RESIZE_Y.input_size_m1] + 1
    width = registers[fields.RESIZE_X.input_size_m1] + 1
    ifm = feature_map(registers, fields.IFM, (height, width, shape[2]))
    if ifm.type.bits > 16:
        raise NotModelledError(f"resizing {ifm.type} input is not modelled")
    y, x = _sampling(registers, fields.RESIZE_Y), _sampling(registers, fields.RESIZE_X)
    scale = outputs.scale(registers, fields.U85_OFM_SCALE)
    return Resize(mode, shape, ifm, y, x, outputs.output(registers, shape, scale))


def _sampling(registers: Registers, axis: fields.ResizeAxis) -> Sampling:
    unit = registers[axis.numerator_m1] + 1
    step = registers[axis.step_whole] * unit + registers[axis.step_remainder]
    return Sampling(unit, step, registers.integer(axis.offset, signed=True))
