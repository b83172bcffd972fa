"""How a result counts towards its run, once expectations and waivers are taken into account."""

from enum import StrEnum

from harness.core.verdicts import Verdict
from harness.results.result import Result


class Standing(StrEnum):
    """The ways in which a result can count, the most severe first."""

    FAILED = "failed"
    WAIVED = "waived"
    EXPECTED = "expected"
    PASSED = "passed"
    NOT_RUN = "not run"
    UNSUPPORTED = "unsupported"


_SKIPS = {Verdict.NOT_RUN: Standing.NOT_RUN, Verdict.UNSUPPORTED: Standing.UNSUPPORTED}


def standing(result: Result) -> Standing:
    """Return how `result` counts, which agrees with pytest's outcome for its test."""
    if result.verdict in _SKIPS:
        return _SKIPS[result.verdict]
    if result.differs_from:
        return Standing.FAILED
    if result.verdict is Verdict.PASS:
        return Standing.FAILED if result.expectation else Standing.PASSED
    return Standing.EXPECTED if result.expected else Standing.FAILED


def outcome_word(result: Result) -> str:
    """Return the verdict or, for a pass that fails the run, the reason in a few words."""
    if result.verdict is not Verdict.PASS:
        return result.verdict
    if result.differs_from:
        return "devices differ"
    return "unexpected pass" if result.expectation else result.verdict
