"""The steps that every result takes on its way to memory."""

import numpy as np

from fvp.ethosu.errors import StreamError
from fvp.ethosu.operations import Accumulators, FeatureMap, Output, Scale, Start, Table
from fvp.ethosu.state import State, Values
from fvp.ethosu.units.scaling import apply_channel_scales, apply_scale, wrap
from fvp.ethosu.units.tables import apply_curve, look_up


def starting_values(accumulators: Accumulators, state: State) -> Values | None:
    """Return what `accumulators` hold before an operation, or None if they are reset."""
    if isinstance(accumulators.start, FeatureMap):
        return state.load(accumulators.start)
    if accumulators.start is Start.ZERO:
        return None
    filled = None if state.accumulators is None else state.accumulators.shape
    if filled != accumulators.shape:
        held = f"the last ones had shape {filled}" if filled else "no operation has filled them"
        raise StreamError(f"keeps accumulators of shape {accumulators.shape}, but {held}")
    return state.accumulators


def finish_accumulation(
    values: Values, accumulators: Accumulators, output: Output | None, state: State
) -> None:
    """Wrap `values` to the width of `accumulators`, keep them, and write any `output`."""
    state.accumulators = wrap(values, accumulators.bits)
    if output is not None:
        write_output(state.accumulators, output, state)


def write_output(values: Values, output: Output, state: State) -> None:
    """Finish `values`, reverse or transpose them as `output` says, and store them."""
    values = finished_values(values, output, state)
    if output.reversed_axis is not None:
        values = np.flip(values, output.reversed_axis)
    state.store(output.ofm, values.transpose(output.axis_order))


def finished_values(values: Values, output: Output, state: State) -> Values:
    """Return `values` after the scale, zero point, clamp and table of `output`."""
    scale, clamp, table, _, _, ofm = output
    if isinstance(scale, Scale):
        values = apply_scale(values, scale)
    else:
        values = apply_channel_scales(values, scale, state.memory)
    if ofm.zero_point:
        values = values + ofm.zero_point
    if clamp is not None:
        values = np.minimum(np.maximum(values, clamp[0]), clamp[1])
    if isinstance(table, Table):
        values = look_up(values, table, state.memory)
    elif table is not None:
        values = apply_curve(values, table, state.memory)
    return values
