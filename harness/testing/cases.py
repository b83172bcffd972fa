"""Conformance cases: seeded factories for a module and its inputs, which name no target."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import pytest
import torch

from harness.core.errors import UsageError, choices
from harness.core.settings import TIERS
from harness.graphs.inputs import Input
from harness.graphs.model import Call, Example, ModelUnderTest
from harness.graphs.tensors import leaves, with_leaves
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.judging.bundle import FORWARD
from harness.judging.requirements import Requirements
from harness.results.recording import current_recorder
from harness.results.result import Result
from harness.testing.arguments import Methods, as_arguments
from harness.testing.case_run import CaseRun
from harness.testing.chain import Chain

_RANDOM_SETS = 2


@dataclass(frozen=True)
class Case:
    """One conformance case: a seeded module and its inputs, which every target is given.

    Attributes:
        id: Its name within the suite. It also seeds the weights and the inputs.
        module: Builds the module. It is called with torch's generator seeded.
        inputs: The shape, dtype and range of each argument. Any other value is passed as it is.
        methods: Further methods to put in the program, each with its inputs.
        calls: One scenario to run in place of the usual sets. An `Input` in a call is drawn anew.
        quantized_io: Whether the program takes and returns integers.
        data_file: Whether the weights go to a .ptd file.
        tier: The smallest tier that runs it.
        per_channel: Whether weights get a scale for each channel. None leaves it to the target.
        rule: The name of a comparison rule, in place of the automatic choice.
        delegates: The exact number of delegate calls. By default there must be at least one.
        on_cpu: Operators that may stay on the CPU of a delegating target, or `any`.
        needs: Features without which a target is `unsupported`.
        on_variants: Whether targets that differ only in precision or kernels take it below `full`.
        stages: Takes the stages up to `to_executorch`, in place of the usual ones.
    """

    id: str
    module: Callable[[], torch.nn.Module]
    inputs: Sequence[Any]
    _: KW_ONLY
    methods: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    calls: Sequence[Call] = ()
    quantized_io: bool = False
    data_file: bool = False
    tier: str = "standard"
    per_channel: bool | None = None
    rule: str | None = None
    delegates: int | None = None
    on_cpu: Sequence[str] = ()
    needs: Sequence[str] = ()
    on_variants: bool = False
    stages: Callable[[Chain], object] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", self.id):
            raise UsageError(f"The case id '{self.id}' may hold only letters, digits and _ . -")
        if self.tier not in TIERS:
            raise UsageError(f"There is no tier '{self.tier}'. {choices(self.tier, TIERS)}")
        self._requirements()
        if self.calls:
            self._methods().scenario(self.calls, in_range=True)

    def _requirements(self) -> Requirements:
        is_any = self.on_cpu == "any"
        patterns = () if is_any else tuple(self.on_cpu)
        return Requirements(self.rule, self.delegates, patterns, is_any, tuple(self.needs))

    def _methods(self) -> Methods:
        given = {FORWARD: self.inputs, **self.methods}
        return Methods({name: as_arguments(inputs) for name, inputs in given.items()})

    # A kind of case with more to say, such as a cell of the dtype matrix, overrides these.

    def _tier_on(self, target: Target) -> str | None:
        """Return the smallest tier that runs the case on `target`, or None if none does."""
        return TIERS[-1] if target.is_variant and not self.on_variants else self.tier

    def _inputs(self) -> Sequence[Any]:
        return self.inputs

    def _take_stages(self, chain: Chain) -> None:
        """Take the stages up to `partition`. Raises Failure."""
        if self.stages is None:
            chain.quantize(per_channel=self.per_channel).export().to_edge().partition()
        else:
            self.stages(chain)

    def _before_run(self, chain: Chain, target: str) -> None:
        """Look at the finished program before it runs. Raises Failure."""

    def _review(self, result: Result) -> Result:
        """Restate a result before it is recorded, though never as a pass."""
        return result

    def _subject(self) -> ModelUnderTest:
        # The inputs get a generator of their own, so that a change to the module leaves them alone.
        generator = torch.Generator().manual_seed(torch.initial_seed() + 1)

        def drawn(inputs: Any, draw: Callable[..., torch.Tensor] = Input._random) -> Any:
            flat = leaves(inputs)
            values = [draw(leaf, generator) if isinstance(leaf, Input) else leaf for leaf in flat]
            return as_arguments(with_leaves(inputs, values))

        examples = []
        for method, inputs in {FORWARD: self._inputs(), **self.methods}.items():
            examples += [
                Example("random", drawn(inputs), True, method) for _ in range(_RANDOM_SETS)
            ]
            examples.append(Example("extremes", drawn(inputs, Input._extremes), False, method))
        calls = self._methods().scenario(self.calls, in_range=True) if self.calls else ()
        calls = tuple(replace(call, arguments=drawn(call.arguments)) for call in calls)
        return ModelUnderTest(self.module(), tuple(examples), calls=calls)


def suite(cases: Sequence[Case], *, targets: Sequence[str] = ("*",)) -> Callable[..., None]:
    """Make a test function that runs each case on each target: `test_name = suite(CASES)`.

    Args:
        cases: The cases of the suite.
        targets: Patterns of target names, for a suite about one back end's own code.

    Raises:
        UsageError: Two cases have one id.
    """
    if repeated := [name for name, n in Counter(case.id for case in cases).items() if n > 1]:
        raise UsageError(f"Each case needs an id of its own. Repeated: {', '.join(repeated)}")

    @pytest.mark.etconform_suite(cases=tuple(cases), targets=tuple(targets))
    def test(case: Case, target: str) -> None:
        __tracebackhide__ = True
        recorder = current_recorder()
        settings = recorder.settings
        loaded, identity = load_target(target, settings.lab), recorder.identify(case.id, target)
        run = CaseRun(loaded, case._subject, identity, case._requirements(), settings, case._review)
        forms = {"quantized_io": case.quantized_io, "data_file": case.data_file}
        chain = Chain(run, case._methods(), **forms)
        if case.stages is None:
            chain._case_run.session.may_be_interrupted = False
        with chain._verdicts():
            case._take_stages(chain)
            case._before_run(chain.to_executorch(), target)
        chain.run_method_and_compare_outputs()

    return test
