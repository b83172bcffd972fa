"""Conformance cases: seeded factories for a module and its inputs, which name no target."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import pytest
import torch

from harness.demands import Demands
from harness.errors import UsageError, choices
from harness.lowering.subject import Example, Subject
from harness.raised import require_pass
from harness.recording import current_recorder
from harness.registry import load_target
from harness.settings import TIERS
from harness.trial import Trial
from harness.verdicts import Failure, Stage

_RANDOM_SETS = 2


@dataclass(frozen=True)
class Input:
    """A tensor input and its domain, both ends included."""

    shape: tuple[int, ...]
    _: KW_ONLY
    dtype: torch.dtype = torch.float32
    # Lopsided, so that the zero point is not zero and wrong padding shows.
    low: float = -2
    high: float = 3
    channels_last: bool = False

    def _random(self, generator: torch.Generator) -> torch.Tensor:
        unit = torch.rand(self.shape, generator=generator, dtype=torch.float64)
        if self.dtype.is_floating_point:
            return self._finish(self.low + unit * (self.high - self.low))
        low, high = self._integer_ends
        return self._finish((low + unit * (high - low + 1)).floor().clamp(max=high))

    def _extremes(self, generator: torch.Generator) -> torch.Tensor:
        floating = self.dtype.is_floating_point
        low, high = (self.low, self.high) if floating else self._integer_ends
        edges = [low, high, *([0] if low < 0 < high else [])]
        picks = torch.randint(len(edges), self.shape, generator=generator)
        return self._finish(
            torch.tensor(edges, dtype=torch.float64 if floating else torch.int64)[picks]
        )

    @property
    def _integer_ends(self) -> tuple[int, int]:
        if self.dtype is torch.bool:
            return 0, 1
        limits = torch.iinfo(self.dtype)
        return max(int(self.low), limits.min), min(int(self.high), limits.max)

    def _finish(self, values: torch.Tensor) -> torch.Tensor:
        tensor = values.to(self.dtype)
        return tensor.to(memory_format=torch.channels_last) if self.channels_last else tensor


@dataclass(frozen=True)
class Case:
    """docs/cases.md describes the fields."""

    id: str
    # Called with torch's global generator seeded from --seed and the id.
    module: Callable[[], torch.nn.Module]
    inputs: Sequence[Input]
    _: KW_ONLY
    tier: str = "standard"
    per_channel: bool | None = None
    rule: str | None = None
    delegates: int | None = None
    on_cpu: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", self.id):
            raise UsageError(f"The case id '{self.id}' may hold only letters, digits and _ . -")
        if self.tier not in TIERS:
            raise UsageError(f"There is no tier '{self.tier}'. {choices(self.tier, TIERS)}")
        self._demands()

    def _demands(self) -> Demands:
        return Demands(self.rule, self.delegates, tuple(self.on_cpu))

    def _subject(self) -> Subject:
        # The inputs get a generator of their own, so that a change to the module leaves them alone.
        generator = torch.Generator().manual_seed(torch.initial_seed() + 1)
        examples = [
            Example("random", tuple(each._random(generator) for each in self.inputs), True)
            for _ in range(_RANDOM_SETS)
        ]
        extremes = tuple(each._extremes(generator) for each in self.inputs)
        return Subject(self.module(), (*examples, Example("extremes", extremes, False)))


def suite(cases: Sequence[Case]) -> Callable[..., None]:
    """A test function that runs each case on each target: `test_name = suite(CASES)`."""
    ids = [case.id for case in cases]
    if repeated := sorted({each for each in ids if ids.count(each) > 1}):
        raise UsageError(f"Each case needs an id of its own. Repeated: {', '.join(repeated)}")

    @pytest.mark.etconform_suite(cases=tuple(cases))
    def test(case: Case, target: str) -> None:
        __tracebackhide__ = True
        recorder = current_recorder()
        settings = recorder.settings
        identity = recorder.identify(case.id, target)
        trial = Trial(
            load_target(target, settings.lab), case._subject, identity, case._demands(), settings
        )
        try:
            trial.take(
                Stage.QUANTIZE, quantizer=None, calibration=None, per_channel=case.per_channel
            )
            trial.take(Stage.EXPORT)
            trial.take(Stage.TO_EDGE, config=None)
            trial.take(Stage.PARTITION, partitioner=None, legacy=False)
            trial.take(Stage.TO_EXECUTORCH, config=None)
            results = trial.run()
        except Failure as failure:
            results = [trial.failed(failure)]
        require_pass(results)

    return test
