"""Chooses the rule for each output of a program whose graph is not known."""

from collections.abc import Sequence

import numpy as np

from harness.core.errors import UsageError
from harness.core.values import Value, is_inexact
from harness.judging import rules
from harness.judging.bundle import OutputRule
from harness.judging.compare import QParams
from harness.judging.rules import Bounded, QuantizedRule, Rule
from harness.programs.program import MethodValue, Program

# The integers that hold quantized activations. Indices and counts are wider.
_ACTIVATION_DTYPES = ("int8", "uint8", "int16")
# Of a step. A float model's value comes this near a step by chance once in fifty.
_NEAR_A_STEP = 0.01


def grid_of(output: MethodValue, program: Program) -> QParams | None:
    """Return the steps that an output is counted in, or None if it is not quantized."""
    if output.quantization is not None:
        return QParams(output.quantization.scale, output.quantization.zero_point)
    is_activation = program.is_quantized and output.spec.dtype in _ACTIVATION_DTYPES
    return QParams(1.0, 0) if is_activation else None


def rule_from_program(output: MethodValue, program: Program, given: Sequence[Value]) -> OutputRule:
    """Choose an output's rule from its dtype and scale, and from the `given` expected values."""
    rule: Rule
    if (grid := grid_of(output, program)) is not None:
        dtype = (output.quantization or output.spec).dtype
        fixed = rules.QUANTIZED_16_CHAIN if "16" in dtype else rules.QUANTIZED_DEEP
        rule = fixed if _lie_on_steps(given, grid) else rules.QUANTIZED_OR_NOISY
    elif not is_inexact(output.spec.dtype):
        rule = rules.EXACT
    else:
        rule = rules.QUANTIZED_OR_NOISY if program.is_quantized else rules.CLOSE
    return OutputRule(rule.name, grid)


def with_named_rule(
    chosen: dict[str, tuple[OutputRule, ...]], named: Rule, program: Program
) -> dict[str, tuple[OutputRule, ...]]:
    """Put the rule that the user `named` in place of each `chosen` one that it fits.

    Raises:
        UsageError: It fits no output, or needs a module.
    """
    if isinstance(named, Bounded):
        raise UsageError(
            f"The rule '{named.name}' works out its bounds from the module's graph. "
            "Give --model in place of --expected, or name another rule"
        )

    def fits(rule: OutputRule, output: MethodValue) -> bool:
        if isinstance(named, QuantizedRule):
            return rule.grid is not None
        return rule.grid is not None or is_inexact(output.spec.dtype) or named is rules.EXACT

    fitting = {
        method: list(map(fits, own, program.methods[method].outputs))
        for method, own in chosen.items()
    }
    if not any(map(any, fitting.values())):
        names = dict.fromkeys(repr(rule.name) for own in chosen.values() for rule in own)
        raise UsageError(
            f"The rule '{named.name}' fits no output of the program. "
            f"Name no rule, and the outputs get {', '.join(names)}"
        )
    return {
        method: tuple(
            OutputRule(named.name, rule.grid) if does_fit else rule
            for rule, does_fit in zip(own, fitting[method], strict=True)
        )
        for method, own in chosen.items()
    }


def _lie_on_steps(values: Sequence[Value], grid: QParams) -> bool:
    """Say whether expected values are a quantized graph's, even if a few of them are spoilt."""
    floats = [value.array.ravel() for value in values if is_inexact(value.spec.dtype)]
    if not floats:
        return True
    with np.errstate(all="ignore"):
        steps = np.concatenate(floats).astype(np.float64) / grid.scale
        # Zero is on every grid, and a ReLU returns it for most elements.
        steps = steps[steps != 0]
        return not steps.size or (np.abs(steps - np.rint(steps)) < _NEAR_A_STEP).mean() > 0.9
