"""Chooses the calls that are made on a module: separate ones, or a scenario if it keeps state."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.export import ExportedProgram

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.model import Example, ModelUnderTest, method_module
from harness.graphs.tensors import to_values
from harness.references.input_sets import InputSets, is_finite
from harness.references.references import Buffers, call_afresh
from harness.references.repeatability import repeatable_outputs
from harness.references.state_writes import require_recorded_writes, unread_state_notes


class Scenarios:
    """The calls that a model's program is run on.

    A module without state gets each input set as a call of its own. One that changes a buffer
    gets a single scenario, in which the methods take turns. It goes through the ordinary input
    sets twice, then the unusual ones, then the ordinary ones again, so that each write is read.

    Args:
        model: The module and its examples.
        exports: The export of each of its methods.
        state: The names of the buffers that those exports change.
        seed: For the input sets that are derived from the examples.

    Attributes:
        examples: The calls, in order.
        notes: Sentences that say what the calls leave untested.

    Raises:
        Failure: An `invalid_case`, if the model's own calls do not fit its methods, or a
            `lowering_error`, if export has lost a write to a buffer.
    """

    def __init__(
        self,
        model: ModelUnderTest,
        exports: Mapping[str, ExportedProgram],
        state: Sequence[str],
        seed: int,
    ) -> None:
        self._module = model.module
        self.state = state
        self._input_sets = {
            method: InputSets(_one_method(model, method), exported, seed)
            for method, exported in exports.items()
        }
        self.notes: list[str] = []
        if model.calls:
            self.examples = self._checked(model.calls)
            require_recorded_writes(model.module, [*model.examples, *self.examples], state)
            self.notes += [
                f"No call runs the method '{method}'."
                for method in exports
                if all(call.method != method for call in model.calls)
            ]
            called = {call.method for call in model.calls}
            self.notes += unread_state_notes([exports[method] for method in called], state)
            return
        by_method = [
            [replace(example, method=method) for example in sets.examples]
            for method, sets in self._input_sets.items()
        ]
        for method, sets in self._input_sets.items():
            self.notes += [f"{method}: {note}" if by_method[1:] else note for note in sets.notes]
        self.examples = list(itertools.chain(*by_method))
        require_recorded_writes(model.module, self.examples, state)
        if self.state:
            self.examples = self._admitted(_in_turns(by_method), self.notes)
            self.notes += unread_state_notes(list(exports.values()), state)

    def given_at_run_time(self, calls: Sequence[Example], *, repeat: bool) -> list[Example]:
        """Return `calls` as they are to be run, having checked them.

        Args:
            calls: One scenario.
            repeat: Whether a module with state gets them three times, so that each write is read.

        Raises:
            Failure: An `invalid_case` that names the call which the module or program cannot take.
        """
        examples = self._checked(calls)
        require_recorded_writes(self._module, examples, self.state)
        if repeat and self.state:
            examples = self._admitted(examples * 3, [])
        # As far as they repeat calls that were calibrated on, quantizing them should lose little.
        starts = [number for number, own in enumerate(self.examples) if not own.continues]
        known = max(_same_calls(examples, self.examples[start:]) for start in starts)
        return [replace(call, in_range=number < known) for number, call in enumerate(examples)]

    def require_fit(self, call: Example) -> None:
        """Raise a Failure, an `invalid_case`, if the program was not exported for such a call."""
        self._input_sets[call.method].require_fit(call.arguments)

    def eager_outputs(self, examples: Sequence[Example]) -> Iterator[tuple[list[Any], list[Any]]]:
        """Yield what the float module makes of each call in turn, as `call_afresh` does."""
        buffers: Buffers = {}
        for example in examples:
            buffers = buffers if example.continues else {}
            module = method_module(self._module, example.method)
            yield call_afresh(module, example.arguments, buffers if self.state else None)

    def _checked(self, calls: Sequence[Example]) -> list[Example]:
        buffers: Buffers = {}
        for number, call in enumerate(calls, 1):
            try:
                self.require_fit(call)
                self._outputs(call, buffers)
                self._input_sets[call.method].require_defined(call)
            except Exception as error:
                if len(calls) == 1:
                    raise
                cause = error if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
                message = f"Call {number} of {len(calls)}, to {call.method}, is invalid. {cause}"
                raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER) from error
        return [replace(call, continues=number > 0) for number, call in enumerate(calls)]

    def _admitted(self, calls: Sequence[Example], notes: list[str]) -> list[Example]:
        """Keep the calls that the module can take in this order, as a full cache may refuse one."""
        kept: list[Example] = []
        buffers: Buffers = {}
        for call in calls:
            tried = dict(buffers)
            try:
                if not is_finite(self._outputs(call, tried)) and kept:
                    continue
            except Failure:
                raise
            except Exception:
                continue
            buffers = tried
            kept.append(replace(call, continues=bool(kept)))
        if len(kept) < 2:
            message = (
                "The module changes a buffer, but fails or returns NaN on a second call, so its "
                "state cannot be tested. Give `calls` that it accepts"
            )
            raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER)
        if dropped := len(calls) - len(kept):
            notes.append(
                f"{dropped} of {len(calls)} calls were dropped: after the calls before them, the "
                "module fails or returns NaN or infinity. Give `calls` to choose your own."
            )
        return kept

    def _outputs(self, call: Example, buffers: Buffers) -> list[Any]:
        module = method_module(self._module, call.method)
        return repeatable_outputs(module, call.arguments, buffers if self.state else None)


def _one_method(model: ModelUnderTest, method: str) -> ModelUnderTest:
    return ModelUnderTest(
        method_module(model.module, method),
        tuple(example for example in model.examples if example.method == method),
        derive=model.derive and not model.calls,
    )


def _in_turns(by_method: Sequence[Sequence[Example]]) -> list[Example]:
    # A first call finds the buffers empty, so calibration needs later ones to see their range.
    ordinary = [[replace(call, in_range=True) for call in calls[:2]] for calls in by_method]
    first = _interleaved(ordinary)
    unusual = _interleaved([calls[2:] for calls in by_method])
    return [*first, *first, *unusual, *(replace(call, in_range=False) for call in first)]


def _interleaved(by_method: Sequence[Sequence[Example]]) -> list[Example]:
    return [call for turn in itertools.zip_longest(*by_method) for call in turn if call]


def _same_calls(calls: Sequence[Example], own: Sequence[Example]) -> int:
    """Count how many of `calls`, from the first on, are the calibrated calls `own`."""
    same = (
        known.in_range
        and call.method == known.method
        and to_values(call.arguments) == to_values(known.arguments)
        for call, known in zip(calls, own, strict=False)
    )
    return len(list(itertools.takewhile(bool, same)))
