"""Finds the deep outputs on which PyTorch misses quantized_deep against itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.core.values import NO_DATA, Value, Values
from harness.judging.bundle import InputSet, OutputRule, Reference
from harness.judging.compare import QParams, Sample, compare, limits
from harness.judging.rules import NUDGED_RUNS, QUANTIZED_DEEP, QUANTIZED_SWAYING

# Gives the outputs of one more nudged run, for each input set.
Nudged = Callable[[], Sequence[Values]]
Sets = tuple[InputSet, ...]
Rules = tuple[OutputRule, ...]
# Enough for a hint, which every deep graph pays for.
_RUNS_FOR_A_HINT = 2


def hints(sets: Sets, rules: Rules, nudged: Nudged) -> list[str]:
    """Return a note for each deep output on which PyTorch misses quantized_deep against itself."""
    return [
        f"{output.finding}, so a faultless device may miss it too. "
        f"The rule '{QUANTIZED_SWAYING.name}' allows for that."
        for output in _swaying(sets, rules, nudged, _RUNS_FOR_A_HINT)
    ]


def allow_for_sway(sets: Sets, rules: Rules, nudged: Nudged) -> tuple[Sets, Rules, list[str]]:
    """Give such outputs quantized_swaying and its reference. Return the sets, rules and notes."""
    found = {output.number: output for output in _swaying(sets, rules, nudged, NUDGED_RUNS)}
    if not found:
        return sets, rules, []

    def with_runs(number: int, input_set: InputSet) -> InputSet:
        runs = tuple(found[n].stacked(number) if n in found else NO_DATA for n in range(len(rules)))
        return replace(input_set, references={**input_set.references, Reference.NUDGED: runs})

    return (
        tuple(with_runs(number, input_set) for number, input_set in enumerate(sets)),
        tuple(
            replace(rule, name=QUANTIZED_SWAYING.name) if number in found else rule
            for number, rule in enumerate(rules)
        ),
        [f"{output.finding}. {output.widening}" for output in found.values()],
    )


class _NudgedOutput:
    """One output's values in every nudged run, beside its expected ones."""

    def __init__(self, number: int, qparams: QParams, sets: Sets, runs: Sequence[Sequence[Values]]):
        self.number = number
        self._qparams = qparams
        self._wanted = [input_set.expected[number] for input_set in sets]
        self._runs = [[outputs[number] for outputs in run] for run in runs]

    @property
    def misses(self) -> int:
        samples = [
            [Sample("", got, wanted) for got, wanted in zip(run, self._wanted, strict=True)]
            for run in self._runs
        ]
        # A shape that depends on the values can change with them, which is no sway.
        if any(x.actual.spec.shape != x.reference.spec.shape for run in samples for x in run):
            return 0
        return sum(
            compare(QUANTIZED_DEEP, self._qparams, run).problem is not None for run in samples
        )

    def stacked(self, input_set: int) -> Value:
        return Value.of(np.stack([run[input_set].array for run in self._runs]))

    @property
    def finding(self) -> str:
        return (
            f"On output {self.number}, PyTorch itself missed '{QUANTIZED_DEEP.name}' in "
            f"{self.misses} of {len(self._runs)} runs with its roundings nudged"
        )

    @property
    def widening(self) -> str:
        samples = [Sample("", x, x, nudged=self.stacked(n)) for n, x in enumerate(self._wanted)]
        rule = limits(QUANTIZED_SWAYING, self._qparams, samples)
        return (
            f"The limits follow those runs: {rule.max_steps} steps, a mean error of "
            f"{rule.max_mean} steps and a gain error of {rule.max_gain_error:.1%}. "
            "A smaller fault would not show against the quantized graph."
        )


def _swaying(sets: Sets, rules: Rules, nudged: Nudged, count: int) -> list[_NudgedOutput]:
    deep = {n: x.grid for n, x in enumerate(rules) if x.name == QUANTIZED_DEEP.name and x.grid}
    runs = [nudged() for _ in range(count)] if deep else []
    outputs = [_NudgedOutput(number, qparams, sets, runs) for number, qparams in deep.items()]
    return [output for output in outputs if output.misses]
