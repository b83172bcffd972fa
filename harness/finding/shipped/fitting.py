"""Brings given values into the form in which a program takes and returns them."""

from dataclasses import dataclass, field

import numpy as np

from harness.core.errors import UsageError
from harness.core.values import Spec, Value, Values, is_inexact
from harness.finding.shipped.calls import GivenCall, GivenValue
from harness.programs.program import Method, MethodValue, Quantization


@dataclass
class _Tally:
    quantization: Quantization
    elements: int = 0
    clipped: int = 0


@dataclass
class Fitter:
    """Checks values against a program's methods, and quantizes floats where it has integers."""

    _quantized: dict[str, _Tally] = field(default_factory=dict)

    def fit(self, call: GivenCall, method: Method) -> tuple[Values, Values]:
        """Return the call's inputs and expected outputs, as `method` has them.

        Raises:
            UsageError: One has another shape or dtype.
        """
        inputs, expected = (
            tuple(
                self._fit(given, slot, f"{side} {number} of {call.method}")
                for number, (given, slot) in enumerate(zip(values, slots, strict=True))
            )
            for side, values, slots in (
                ("input", call.inputs, method.inputs),
                ("output", call.expected, method.outputs),
            )
        )
        for number, (given, slot) in enumerate(zip(call.inputs, method.inputs, strict=True)):
            if slot.constant is not None and inputs[number] != slot.constant:
                raise UsageError(
                    f"{given.where} is {given.value.array}, but input {number} of {call.method} "
                    f"was fixed at {slot.constant.array} by export. Give that, or leave it out"
                )
        return inputs, expected

    @property
    def notes(self) -> list[str]:
        """A sentence for each input or output whose floats were quantized."""
        return [
            f"The floats for {name} were quantized to {tally.quantization.dtype}, with the "
            f"program's own scale {tally.quantization.scale:.6g} and zero point "
            f"{tally.quantization.zero_point}."
            + f" {tally.clipped} of {tally.elements} lay beyond its range, and were clipped."
            * bool(tally.clipped)
            for name, tally in self._quantized.items()
        ]

    def _fit(self, given: GivenValue, slot: MethodValue, name: str) -> Value:
        value, own = given.value, slot.spec
        if own.kind == "scalar" and (value.spec.dtype, value.spec.shape) == (own.dtype, ()):
            return Value(own, value.data)
        spec = value.spec
        as_own = Spec(own.dtype, spec.shape, spec.dim_order, spec.kind)
        remedy = "Check the order of the values, and their shapes"
        if slot.admits(as_own) and spec.dtype != own.dtype:
            remedy = f"Convert it to {own.dtype}"
            if spec.dtype.startswith(("float", "bfloat")) and not is_inexact(own.dtype):
                if slot.quantization is not None:
                    value = self._quantize(given, slot.quantization, name)
                else:
                    remedy = f"The program states no scale for it, so give it as {own.dtype}"
        if not slot.admits(value.spec):
            raise UsageError(f"{given.where} is {spec}, but {name} is {slot}. {remedy}")
        return value.stored_as(own.dim_order)

    def _quantize(self, given: GivenValue, quantization: Quantization, name: str) -> Value:
        floats = given.value.array
        if np.isnan(floats).any():
            raise UsageError(f"{given.where} holds NaN, which {name} cannot hold. Remove that")
        integers, clipped = quantization.quantize(floats)
        tally = self._quantized.setdefault(name, _Tally(quantization))
        tally.elements += floats.size
        tally.clipped += clipped
        return integers
