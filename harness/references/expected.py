"""Puts together what a program should return for each call, and the rules for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.graphs.model import Example
from harness.judging.bundle import InputSet, OutputRule
from harness.judging.rules import rule_named
from harness.references.program_interface import MethodInterface
from harness.references.references import References, ReferenceState
from harness.references.rule_choice import StateHistories, joined_states, require_named_rule


@dataclass(frozen=True)
class ExpectedOutputs:
    """Each input set with its references, the rules of each method, and notes for the result."""

    sets: tuple[InputSet, ...]
    rules: Mapping[str, tuple[OutputRule, ...]]
    notes: tuple[str, ...] = ()
    # Why the layers cannot be probed, if they cannot.
    why_unprobed: str | None = None
    # Whether the module has several operators, so that a mismatch is worth tracing to one.
    has_layers: bool = False


def expected_outputs(
    references: Mapping[str, References],
    examples: Sequence[Example],
    interfaces: Mapping[str, MethodInterface],
    rule: str | None,
    *,
    has_state: bool,
) -> ExpectedOutputs:
    """Run the references on each example.

    Args:
        references: The float model and the quantized graph of each method.
        examples: The calls, in order.
        interfaces: How the program's methods take and return tensors.
        rule: The rule that the case names, if it names one.
        has_state: Whether any method changes a buffer.

    Raises:
        Failure: An `invalid_case`, if the named rule fits no output.
    """
    called = {example.method: references[example.method] for example in examples}
    if has_state:
        _allow_for_state(called, examples)
    rules = {method: own.rules for method, own in called.items()}
    named = None if rule is None else rule_named(rule)
    require_named_rule(named, (output for own in references.values() for output in own.rules))
    sets = _input_sets(called, examples, has_state)
    own = {method: interfaces.get(method, MethodInterface()) for method in called}
    return ExpectedOutputs(
        tuple(own[input_set.method].adapt(input_set) for input_set in sets),
        {method: own[method].adapt_rules(rules[method]) for method in called},
    )


def _input_sets(
    references: Mapping[str, References], examples: Sequence[Example], has_state: bool
) -> Iterator[InputSet]:
    # One method's bounds need those of the values that another left in a buffer.
    with_bounds = has_state and any(own.is_bounded for own in references.values())
    state = None
    for example in examples:
        if has_state and not example.continues:
            state = ReferenceState()
        yield references[example.method].input_set(example, state, with_bounds=with_bounds)


def _allow_for_state(references: Mapping[str, References], examples: Sequence[Example]) -> None:
    """Count the roundings of earlier calls, since a buffer carries their errors to later ones."""
    found: dict[str, list[StateHistories]] = {method: [] for method in references}
    state: StateHistories = {}
    for example in examples:
        found[example.method].append(state := state if example.continues else {})
        state = references[example.method].after_call(state)
    for method, states in found.items():
        references[method].allow_for_state(joined_states(states))
