"""The exceptions by which a verdict reaches a test runner."""

import unittest
from collections.abc import Sequence
from enum import IntEnum

from harness.core.verdicts import Verdict
from harness.results.result import Result

_ATTACHED = "etconform_verdict"


class VerdictError(AssertionError):
    """Raised for any verdict but a pass. `result` is the most severe of the devices' `results`."""

    def __init__(self, results: Sequence[Result]) -> None:
        super().__init__(results)
        self.results = tuple(results)
        self.result = most_severe(results)

    def __str__(self) -> str:
        lines = [str(result) for result in self.results if not result.is_clean_pass]
        if self.result.repeat:
            lines.append(f"Repeat with: {self.result.repeat}")
        return "\n".join(lines)


class NotRunError(VerdictError, unittest.SkipTest):
    """Raised for a case that did not run. pytest and unittest both show it as skipped."""

    def __str__(self) -> str:
        return f"{self.result.verdict}: {self.result.message}"


class StageOrderError(RuntimeError):
    """A Tester's stage was called out of order."""


class _Severity(IntEnum):
    PASS, SKIP, EXPECTED_FAILURE, RIG_FAULT, UNDECIDED, DISAGREEMENT, FAILURE = range(7)


def most_severe(results: Sequence[Result]) -> Result:
    """Return the result that matters most. A finding about the program outranks a rig's fault."""
    return max(results, key=_severity)


def _severity(result: Result) -> _Severity:
    verdict = result.verdict
    if verdict is Verdict.INFRA_ERROR:
        return _Severity.RIG_FAULT
    if verdict is Verdict.INCONCLUSIVE and not result.differs_from:
        return _Severity.UNDECIDED
    if verdict.is_failure:
        is_news = result.differs_from or not result.expected
        return _Severity.FAILURE if is_news else _Severity.EXPECTED_FAILURE
    if result.differs_from:
        return _Severity.DISAGREEMENT
    return _Severity.SKIP if verdict.is_skip else _Severity.PASS


def attach_verdict(error: BaseException, results: Sequence[Result]) -> None:
    """Mark `error` as recorded in `results`, for code that must raise it as it is."""
    vars(error)[_ATTACHED] = VerdictError(results)


def verdict_of(error: BaseException | None) -> VerdictError | None:
    """Return `error` if it is a VerdictError, or else the one attached to it, if there is one."""
    return error if isinstance(error, VerdictError) else getattr(error, _ATTACHED, None)


def require_pass(results: Sequence[Result]) -> None:
    """Raise NotRunError if the most severe result is a skip, and VerdictError for a failure."""
    __tracebackhide__ = True
    worst = most_severe(results)
    if worst.verdict.is_skip:
        raise NotRunError(results) from None
    if not worst.is_clean_pass:
        raise VerdictError(results) from None
