"""Chooses the input sets for one `run_method_and_compare_outputs` of ExecuTorch's testers."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from harness.core.verdicts import Failure, Stage
from harness.graphs.model import Example
from harness.graphs.tensors import to_values
from harness.judging.stated_tolerance import StatedTolerance
from harness.lowering.blame import blaming
from harness.lowering.queries import GivenCalls
from harness.lowering.state import LoweringState


@dataclass(frozen=True, kw_only=True)
class ComparedCalls(GivenCalls):
    """Our own input sets, then the test's, which are also held to the test's `tolerance`.

    The test's are `calls`, if it gave inputs, and otherwise `runs` sets from `generate`. Inputs
    that differ from the example inputs are run alone.
    """

    tolerance: StatedTolerance
    generate: Callable[[], Iterator[Any]]
    runs: int
    seed: int
    # Whether the quantizer has seen the example inputs, or data that stands for them.
    is_calibrated: bool
    # Filled by the first call of `examples`, so that the probes get the same sets.
    _chosen: list[Example] = field(default_factory=list, compare=False)
    _notes: list[str] = field(default_factory=list, compare=False)

    def examples(self, state: LoweringState) -> list[Example]:
        """Return the calls to make. Raises Failure if the module refuses the test's inputs."""
        if not self._chosen:
            chosen = self._choose(state)
            # ExecuTorch's stage calibrates on one call, and leaves its writes in the buffers.
            if not self.is_calibrated or state.state_buffers:
                chosen = [replace(call, in_range=False) for call in chosen]
            self._chosen.extend(chosen)
        return self._chosen

    def notes(self, state: LoweringState) -> list[str]:
        """Return sentences that say what the calls leave untested."""
        return self._notes

    def _choose(self, state: LoweringState) -> list[Example]:
        first, *derived = state.scenarios.examples
        if self.calls and to_values(self.calls[0].arguments) != to_values(first.arguments):
            call, *repeats = super().examples(state)
            return [replace(call, tolerance=self.tolerance), *repeats]
        self._notes.extend(state.scenarios.notes)
        drawn = [] if self.calls else list(self._drawn(state))
        return [first if drawn else replace(first, tolerance=self.tolerance), *derived, *drawn]

    def _drawn(self, state: LoweringState) -> Iterator[Example]:
        for number in range(self.runs):
            label = f"random {number + 1}"
            try:
                with blaming(Stage.EAGER):
                    call = Example(label, self._draw(self.seed + number), False)
                    state.scenarios.given_at_run_time([call], repeat=False)
            except Failure as failure:
                self._notes.append(f"The input set '{label}' was dropped. {failure.message}")
            else:
                yield replace(call, tolerance=self.tolerance)

    def _draw(self, seed: int) -> tuple[Any, ...]:
        """Draw from the tester's generator, which uses Python's random numbers and torch's."""
        before = random.getstate()
        try:
            with torch.random.fork_rng(devices=[]):
                random.seed(seed)
                torch.default_generator.manual_seed(seed)
                return tuple(next(self.generate()))
        finally:
            random.setstate(before)
