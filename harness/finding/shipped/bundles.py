"""Makes the bundle for a shipped program, from a user's expected outputs or from a module's."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness.core.columns import counted
from harness.core.errors import UsageError
from harness.core.values import Value, is_inexact
from harness.finding.shipped.calls import GivenCall, GivenValue, method_named, signature_of
from harness.finding.shipped.fitting import Fitter
from harness.finding.shipped.output_rules import grid_of, rule_from_program, with_named_rule
from harness.judging import rules
from harness.judging.bundle import FORWARD, Bundle, InputSet, OutputRule, Provenance, Reference
from harness.programs.files import ProgramFile
from harness.programs.program import Program

if TYPE_CHECKING:
    from harness.finding.shipped.module_references import ModuleOutputs

_Rules = dict[str, tuple[OutputRule, ...]]

_RULE_NOTES = {
    rules.QUANTIZED_DEEP.name: (
        "The program does not say how many roundings lead to its outputs, so the limits are a "
        "whole network's. For a single layer, add --rule quantized."
    ),
    rules.QUANTIZED_OR_NOISY.name: (
        "The program is quantized, and the expected values may be the float model's, so a miss "
        "that quantization could explain is inconclusive. To settle one, give the module that "
        "`convert_pt2e` returned as --model."
    ),
    rules.QUANTIZATION_NOISE.name: (
        "The program computes less precisely than its reference, so the device is only held to "
        "the float model under the noise limit. A fault that is smaller than the noise would "
        "pass. For the usual limits, give the module that `convert_pt2e` returned as --model."
    ),
}


@dataclass(frozen=True)
class Prepared:
    """A bundle, with the sentences that say what a pass on it means."""

    bundle: Bundle
    notes: tuple[str, ...]


def bundle_from_calls(
    file: ProgramFile,
    calls: Sequence[GivenCall],
    provenance: Provenance,
    rule: str | None,
    *,
    fresh: bool,
) -> Prepared:
    """Hold a program to the outputs that `calls` expect.

    Args:
        file: The program.
        calls: In order. They share one load if any of their methods has state.
        provenance: What the results are called, and where the program runs.
        rule: The name of a rule, in place of those that the outputs call for.
        fresh: Whether each call gets a freshly loaded program, even if it has state.

    Raises:
        UsageError: A value does not fit the program, or the rule fits no output.
    """
    program, fitter = file.program, Fitter()
    in_order = not fresh and any(program.methods[call.method].is_stateful for call in calls)
    sets = [
        InputSet(
            call.label,
            True,
            *fitter.fit(call, program.methods[call.method]),
            method=call.method,
            continues=in_order and number > 0,
        )
        for number, call in enumerate(calls)
    ]
    chosen = {
        name: tuple(
            rule_from_program(
                output, program, [x.expected[number].value for x in calls if x.method == name]
            )
            for number, output in enumerate(program.methods[name].outputs)
        )
        for name in dict.fromkeys(call.method for call in calls)
    }
    if rule is not None:
        chosen = with_named_rule(chosen, rules.rule_named(rule), program)
    bundle = _bundle(file, _with_floats(sets, calls), chosen, provenance, "expected outputs")
    notes = [*fitter.notes, *_rule_notes(chosen, rule), *_coverage_notes(program, sets)]
    return Prepared(bundle, tuple(notes))


def bundle_from_module(
    file: ProgramFile,
    module: "ModuleOutputs",
    method: str,
    provenance: Provenance,
    rule: str | None,
) -> Prepared:
    """Hold a program to a module's outputs. The module's `forward` stands for `method`.

    Raises:
        UsageError: The module's inputs or outputs are not the program's.
    """
    program, fitter = file.program, Fitter()
    names = {
        own: method_named(file, method if own == FORWARD else own) for own in module.expected.rules
    }
    sets, calls = [], []
    for given in module.expected.sets:
        calls.append(call := _module_call(program, given, names[given.method]))
        inputs, expected = fitter.fit(call, program.methods[call.method])
        sets.append(
            dataclasses.replace(given, inputs=inputs, expected=expected, method=call.method)
        )
    notes = [*module.expected.notes, *fitter.notes]
    if module.is_lowered_graph:
        own_rules = {names[name]: own for name, own in module.expected.rules.items()}
        bundle = _bundle(file, sets, _on_integers(own_rules, program), provenance, None)
        notes += _scale_notes(own_rules, program)
        if module.is_quantized:
            bundle = dataclasses.replace(bundle, expected_from="converted module")
    else:
        chosen = {
            name: tuple(
                OutputRule(rules.QUANTIZATION_NOISE.name, grid_of(output, program))
                for output in program.methods[name].outputs
            )
            for name in names.values()
        }
        if rule is not None:
            chosen = with_named_rule(chosen, rules.rule_named(rule), program)
        bundle = _bundle(file, _with_floats(sets, calls), chosen, provenance, "float model")
        notes += _rule_notes(chosen, rule)
    return Prepared(bundle, (*notes, *_coverage_notes(program, sets)))


def _module_call(program: Program, given: InputSet, name: str) -> GivenCall:
    method = program.methods[name]
    if (len(given.inputs), len(given.expected)) != (len(method.inputs), len(method.outputs)):
        raise UsageError(
            f"The module takes {counted(len(given.inputs), 'input')} and returns "
            f"{counted(len(given.expected), 'output')}, but the program's "
            f"{signature_of(name, method)}. Name the module that it was exported from"
        )
    inputs, expected = (
        tuple(GivenValue(f"The module's {side} {n}", value) for n, value in enumerate(values))
        for side, values in (("input", given.inputs), ("output", given.expected))
    )
    return GivenCall(given.label, name, inputs, expected)


def _bundle(
    file: ProgramFile,
    sets: Sequence[InputSet],
    chosen: _Rules,
    provenance: Provenance,
    expected_from: str | None,
) -> Bundle:
    return Bundle(
        bytes(file.data),
        tuple(sets),
        chosen.get(FORWARD, ()),
        provenance,
        method_rules={name: own for name, own in chosen.items() if name != FORWARD},
        # Numbered, since files from different folders may share a name.
        data={f"{n}-{own.path.stem}": bytes(own.data) for n, own in enumerate(file.data_files)},
        expected_from=expected_from,
    )


def _with_floats(sets: Sequence[InputSet], calls: Sequence[GivenCall]) -> list[InputSet]:
    """Keep the expected values as they were given too, if any of them has been quantized."""
    floats = [
        tuple(
            fitted
            if given.value.spec.dtype == fitted.spec.dtype
            else Value.of(given.value.array.astype(np.float32))
            for given, fitted in zip(call.expected, own.expected, strict=True)
        )
        for own, call in zip(sets, calls, strict=True)
    ]
    if floats == [own.expected for own in sets]:
        return list(sets)
    return [
        dataclasses.replace(own, references={Reference.FLOAT_MODEL: values})
        for own, values in zip(sets, floats, strict=True)
    ]


def _on_integers(chosen: _Rules, program: Program) -> _Rules:
    """Give the program's own scale to each output that is a float only to the module."""
    return {
        name: tuple(
            dataclasses.replace(rule, grid=grid_of(output, program))
            if output.quantization and not is_inexact(output.spec.dtype)
            else rule
            for rule, output in zip(own, program.methods[name].outputs, strict=True)
        )
        for name, own in chosen.items()
    }


def _scale_notes(chosen: _Rules, program: Program) -> Iterator[str]:
    for name, own in chosen.items():
        for number, (rule, output) in enumerate(
            zip(own, program.methods[name].outputs, strict=True)
        ):
            stated, grid = output.quantization, rule.grid
            if (
                stated
                and grid
                and grid.scale != 1
                and not np.isclose(stated.scale, grid.scale, atol=0)
            ):
                yield (
                    f"Output {number} of {name} has the scale {stated.scale:.6g} in the program, "
                    f"and {grid.scale:.6g} in the module. Were they calibrated on the same data?"
                )


def _rule_notes(chosen: Mapping[str, Sequence[OutputRule]], named: str | None) -> list[str]:
    names = dict.fromkeys(rule.name for own in chosen.values() for rule in own)
    # Whoever names a rule has chosen its limits, but must still hear that this one is weak.
    shown = (name for name in names if name != named or name == rules.QUANTIZATION_NOISE.name)
    return [_RULE_NOTES[name] for name in shown if name in _RULE_NOTES]


def _coverage_notes(program: Program, sets: Sequence[InputSet]) -> Iterator[str]:
    called = {own.method: program.methods[own.method] for own in sets}
    for name, method in program.methods.items():
        if name not in called and not method.is_constant:
            yield f"No call runs the method '{name}'."
    if not any(method.is_stateful for method in called.values()):
        return
    if any(own.continues for own in sets):
        yield "The program keeps state, so it was loaded once and the calls were made in order."
    else:
        yield (
            "The program keeps state, but no call followed another, so nothing that it writes "
            "there was tested. Give several calls in order."
        )
    if any(not tensor.initialized for method in called.values() for tensor in method.state):
        yield (
            "The program stores no first value for its state, which starts as whatever the memory "
            "holds: here a pattern that is not zero. To store one, export with "
            "InitializedMutableBufferPass."
        )
