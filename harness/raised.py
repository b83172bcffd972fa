"""The exceptions by which a verdict reaches a test runner."""

import unittest
from collections.abc import Sequence

from harness.result import Result
from harness.verdicts import Verdict


class VerdictError(AssertionError):
    """Any verdict but a pass. `result` is the gravest of `results`, one for each device."""

    def __init__(self, results: Sequence[Result]) -> None:
        super().__init__(results)
        self.results = tuple(results)
        self.result = gravest(results)

    def __str__(self) -> str:
        lines = [str(result) for result in self.results if not result.is_clean_pass]
        return "\n".join(lines + [f"Repeat with: {self.result.repeat}"] * bool(self.result.repeat))


class InfraError(VerdictError):
    """The only one that is retried. pytest-rerunfailures knows it by this name."""


class NotRunError(VerdictError, unittest.SkipTest):
    """pytest and unittest both show it as skipped."""

    def __str__(self) -> str:
        return f"{self.result.verdict}: {self.result.message}"


class StageOrderError(RuntimeError):
    """A Tester's stage was called out of order."""


def gravest(results: Sequence[Result]) -> Result:
    """An infra_error ranks below other failures, so that a wrong output is never retried."""

    def gravity(result: Result) -> int:
        if result.verdict is Verdict.INFRA_ERROR:
            return 3
        if result.differs_from or (result.verdict.is_failure and not result.expected):
            return 5 if result.verdict.is_failure else 4
        return 2 if result.verdict.is_failure else int(result.verdict.is_skip)

    return max(results, key=gravity)


def require_pass(results: Sequence[Result]) -> None:
    __tracebackhide__ = True
    worst = gravest(results)
    if worst.verdict is Verdict.INFRA_ERROR:
        raise InfraError(results) from None
    if worst.verdict.is_skip:
        raise NotRunError(results) from None
    if not worst.is_clean_pass:
        raise VerdictError(results) from None
