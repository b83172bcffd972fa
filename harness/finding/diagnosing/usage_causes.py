"""Cuts a failing usage of an operator down to the traits that its failure needs."""

import time
from dataclasses import dataclass, field

from harness.finding.attempts import ModelAttempt, TargetSetup
from harness.finding.diagnosing.known import KnownDefects
from harness.finding.loading.suite_cases import SuiteCase
from harness.finding.symptoms import Symptom
from harness.traits.case import OperatorCase
from harness.traits.table import with_traits
from harness.traits.usage import Usage

# The suite's name is part of each case's seed.
SUITE = "traits"


def attempt_usage(usage: Usage, setup: TargetSetup) -> ModelAttempt:
    """Run `usage` as the suite `traits` would."""
    return SuiteCase(SUITE, OperatorCase.of(usage)).run(setup.target, setup.settings)


@dataclass
class UsageCause:
    """A failure of one operator, with the traits without which it goes away."""

    usage: Usage
    failure: ModelAttempt
    count: int = 1
    # False if the time ran out before each trait was left out.
    is_cut_down: bool = True

    @property
    def symptom(self) -> Symptom:
        """Return the symptom of the failure as it was cut down."""
        return Symptom.of(self.failure)

    def __str__(self) -> str:
        traits = ", ".join(self.usage.traits)
        return self.usage.operator.name + (f" with {traits}" if traits else "")


@dataclass
class UsageCauses:
    """The failing usages of a run. `until` and `expected` are as in `Causes`."""

    known: KnownDefects
    until: float
    expected: dict[str, int]
    new: list[UsageCause] = field(default_factory=list)

    def add(self, usage: Usage, failure: ModelAttempt, setup: TargetSetup) -> UsageCause | None:
        """Count a failure under its cause, and return that cause if it is new."""
        cause = self._cut_down(UsageCause(usage, failure), setup)
        for earlier in self.new:
            if (earlier.usage.name, earlier.symptom) == (cause.usage.name, cause.symptom):
                earlier.count += 1
                return None
        reason = self.known.usage_reason(cause.usage, cause.failure.result)
        if reason and cause.is_cut_down:
            self.expected[reason] = self.expected.get(reason, 0) + 1
            return None
        self.new.append(cause)
        return cause

    def _cut_down(self, cause: UsageCause, setup: TargetSetup) -> UsageCause:
        symptom = cause.symptom
        for trait in cause.usage.traits:
            if time.monotonic() > self.until:
                return UsageCause(cause.usage, cause.failure, is_cut_down=False)
            rest = [own for own in cause.usage.traits if own != trait]
            plainer = with_traits(cause.usage.operator, rest)
            if plainer and symptom.shown_by(trial := attempt_usage(plainer, setup)):
                cause = UsageCause(plainer, trial)
        return cause
