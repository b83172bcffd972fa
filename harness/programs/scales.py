"""Finds the scales and zero points of a method's inputs and outputs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from harness.core.values import DTYPE_NAMES
from harness.programs.plans import Instruction, Plan
from harness.programs.program import Delegate, Method, MethodValue, Quantization
from harness.programs.tensors import quantization_of

# ExecuTorch's kernels, and Cortex-M's, which take the same arguments.
_CONVERTS = re.compile(r"\w+::(de)?quantize_per_tensor\.out")
# They return their first argument's elements unchanged, though in another order or shape.
_MOVES = re.compile(
    r"aten::(view|permute|squeeze|unsqueeze|slice|select|transpose|t|alias|expand)_copy\."
    r"|aten::clone\.|executorch_prim::et_view\.|dim_order_ops::"
)
_MAX_MOVES = 16
# The constant methods that the passes QuantizeInputs and QuantizeOutputs add.
_STORED = re.compile(r"(?:(.+)_)?(input|output)(\d{1,9})_(scale|zp|dtype|quant_min|quant_max)")


def with_edge_scales(method: Method, plan: Plan) -> Method:
    """Add the scales of the quantize and dequantize steps at the method's edges."""
    uses: dict[int, list[tuple[Instruction, int]]] = defaultdict(list)
    for instruction in plan.instructions:
        for position, index in enumerate(instruction.args):
            uses[index].append((instruction, position))
    entering = {index: _entering(plan, uses[index]) for index in set(plan.inputs)}
    leaving = {index: _leaving(plan, uses, index) for index in set(plan.outputs)}
    return replace(
        method,
        inputs=tuple(map(_quantized, method.inputs, (entering[n] for n in plan.inputs))),
        outputs=tuple(map(_quantized, method.outputs, (leaving[n] for n in plan.outputs))),
    )


def with_stored_scales(methods: Mapping[str, Method]) -> dict[str, Method]:
    """Add the scales that constant methods state, such as `input0_scale`."""
    stored: dict[tuple[str, str], dict[int, dict[str, object]]] = defaultdict(dict)
    for name, method in methods.items():
        found = _STORED.fullmatch(name) if method.is_constant else None
        if found and len(method.outputs) == 1 and (number := method.outputs[0].constant):
            owner, side, index, key = found.groups()
            fields = stored[owner or "forward", side].setdefault(int(index), {})
            fields[key] = number.array.item()
    return {
        name: replace(
            method,
            inputs=_with_stored(method.inputs, stored[name, "input"], 0),
            outputs=_with_stored(method.outputs, stored[name, "output"], len(method.state)),
        )
        for name, method in methods.items()
    }


def _with_stored(
    values: tuple[MethodValue, ...], stored: Mapping[int, Mapping[str, object]], hidden: int
) -> tuple[MethodValue, ...]:
    """Give `values` their stored scales.

    QuantizeOutputs counts the graph's outputs, where up to `hidden` changed buffers come first.
    """
    if not stored:
        return values
    found = {index: _stored_quantization(fields) for index, fields in stored.items()}
    # A method usually changes all the state that it has.
    for offset in range(hidden, -1, -1):
        shifted = {index - offset: quantization for index, quantization in found.items()}
        if all(
            0 <= index < len(values) and known and known.dtype == values[index].spec.dtype
            for index, known in shifted.items()
        ):
            return tuple(_quantized(value, shifted.get(n)) for n, value in enumerate(values))
    return values


def _stored_quantization(fields: Mapping[str, object]) -> Quantization | None:
    scale, zero_point, low, high = map(fields.get, ("scale", "zp", "quant_min", "quant_max"))
    return quantization_of(scale, zero_point, _dtype(fields.get("dtype")), low, high)


def _dtype(number: object) -> str | None:
    return DTYPE_NAMES.get(number) if isinstance(number, int) else None


def _quantized(value: MethodValue, quantization: Quantization | None) -> MethodValue:
    if quantization is None or value.spec.kind != "tensor":
        return value
    fits = value.spec.dtype == quantization.dtype or "float" in value.spec.dtype
    return replace(value, quantization=quantization) if fits else value


def _entering(plan: Plan, uses: list[tuple[Instruction, int]]) -> Quantization | None:
    """Return the quantization that every use of an input agrees on."""
    found = {
        call.callee.edges.get(position)
        if isinstance(call.callee, Delegate)
        else (_conversion(plan, call) if position == 0 else None)
        for call, position in uses
    }
    return found.pop() if len(found) == 1 else None


def _leaving(
    plan: Plan, uses: Mapping[int, list[tuple[Instruction, int]]], index: int
) -> Quantization | None:
    """Follow an output back, past kernels that only move data, to a step that converts it."""
    dtype = plan.value(index).spec.dtype
    for _ in range(_MAX_MOVES):
        if plan.value(index).spec.dtype != dtype:
            return None
        call, position = uses[index][0] if uses[index] else (None, 0)
        if call is not None and isinstance(call.callee, Delegate):
            return call.callee.edges.get(position)
        if call is None or position == 0:
            # No instruction writes it. A view of fixed shape is only planned on top of its base.
            if (base := plan.bases.get(index)) is None:
                return None
            index = base
        elif _MOVES.match(str(call.callee)):
            index = call.args[0]
        else:
            return _conversion(plan, call)
    return None


def _conversion(plan: Plan, call: Instruction) -> Quantization | None:
    """Read the arguments of a kernel that quantizes or dequantizes with a fixed scale."""
    if not _CONVERTS.fullmatch(str(call.callee)) or len(call.args) < 6:
        return None
    numbers = (plan.value(index).constant for index in call.args[1:6])
    scale, zero_point, low, high, dtype = (n.array.item() if n else None for n in numbers)
    return quantization_of(scale, zero_point, _dtype(dtype), low, high)
