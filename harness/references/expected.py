"""Puts together what a program should return for each input set, and the rules for it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from harness.graphs.model import Example
from harness.judging.bundle import InputSet, OutputRule
from harness.judging.rules import QUANTIZED_SWAYING
from harness.references import swaying
from harness.references.references import Layouts, References

_STATE_NOTE = (
    "The module changes a buffer. ExecuTorch stores no initial value for one unless "
    "to_executorch is given a config with InitializedMutableBufferPass."
)


@dataclass(frozen=True)
class ExpectedOutputs:
    """Each input set with its references, each output's rule, and notes for the result."""

    sets: tuple[InputSet, ...]
    rules: tuple[OutputRule, ...]
    notes: tuple[str, ...]


def expected_outputs(
    references: References,
    examples: Sequence[Example],
    layouts: Layouts,
    seed: int,
    rule: str | None,
    input_notes: Sequence[str],
) -> ExpectedOutputs:
    """Run the references on each example.

    Args:
        references: The float model and the quantized graph.
        examples: The inputs of each set.
        layouts: The memory layouts in which the program takes and returns tensors.
        seed: For the nudged runs that measure how far a deep network's outputs sway.
        rule: The rule that the case names, if it names one.
        input_notes: What a reader should know about the examples.
    """
    sets = tuple(references.input_set(example, layouts) for example in examples)
    nudged = functools.partial(references.nudged, examples, torch.Generator().manual_seed(seed))
    if rule == QUANTIZED_SWAYING.name:
        sets, rules, notes = swaying.allow_for_sway(sets, references.rules, nudged)
    else:
        rules, notes = references.rules, swaying.hints(sets, references.rules, nudged)
    if references.mutates_buffers:
        notes = [_STATE_NOTE, *notes]
    return ExpectedOutputs(sets, rules, (*notes, *input_notes))
