"""Gathers the results of one test from pytest's reports of its attempts."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import pytest

from harness.core.verdicts import Stage, Verdict
from harness.plugin.options import Run
from harness.plugin.outcomes import RESULT_FILES, RESULTS
from harness.plugin.result_files import ResultFiles

if TYPE_CHECKING:
    from harness.results.result import Result

# xdist's name for the phase of a test whose worker died.
WORKER_DIED = "???"
_UNKNOWN_TARGET = "unknown"


class Attempts:
    """Collects the results of one test, from its first attempt to the end of its last.

    Args:
        test: pytest's id for it.
        case: Its suite, case and target, if `harness.suite` made it. Each attempt at such a
            test has a result, whatever becomes of it.
        run: What the command line asks for.
    """

    def __init__(self, test: str, case: tuple[str, str, str] | None, run: Run) -> None:
        self.failed = self.skipped = self.ended = False
        self._test, self._case, self._run = test, case, run
        self._results: list[Result] = []
        self._retried: list[Result] = []
        self._runs_again = False
        # Whether the present attempt has given all the results that it owes.
        self._answered = False

    def add(self, report: pytest.TestReport) -> None:
        """Take the report of one phase. `ended` is true after the last."""
        phase: str = report.when
        outcome: str = report.outcome
        if phase == "setup" or (phase == WORKER_DIED and self._runs_again):
            self._runs_again = self._answered = False
        self._results += self._results_in(report)
        if outcome == "rerun":
            self._retried += self._results
            self._results, self._runs_again = [], True
            return
        self.failed |= report.failed
        self.skipped |= report.skipped and not hasattr(report, "wasxfail")
        self.ended = phase in ("teardown", WORKER_DIED) and not self._runs_again

    def give_up(self) -> None:
        """Note that no worker is left to run this test."""
        if not self._results and not self._retried:
            message = "Every worker died before this case's turn. Go on with --resume"
            self._results = [self._stand_in(Verdict.NOT_RUN, message)]

    def results(self) -> list["Result"]:
        """Return the results, with each earlier attempt filed under the one most like it."""
        results, earlier = self._results, self._retried
        if not results and not self.ended:
            # The run stopped between two attempts.
            results, earlier = earlier[-1:], earlier[:-1]
        attempts: list[list[Result]] = [[] for _ in results]
        for attempt in earlier if results else ():
            likeness = [(own.id == attempt.id, own.device == attempt.device) for own in results]
            attempts[likeness.index(max(likeness))].append(attempt)
        return [
            result.model_copy(update={"earlier_attempts": (*own, *result.earlier_attempts)})
            for result, own in zip(results, attempts, strict=True)
        ]

    def _results_in(self, report: pytest.TestReport) -> list["Result"]:
        phase: str = report.when
        results = self._sent_with(report)
        if self._case is None:
            owed = phase == WORKER_DIED and self._run.report is not None and not self._answered
            self._answered |= phase == "call" and not isinstance(report, pytest.SubtestReport)
        else:
            over = phase != "setup" or not report.passed
            owed = over and not results and not self._answered
            self._answered |= over or bool(results)
        if not owed:
            return results
        if report.skipped and isinstance(report.longrepr, tuple):
            return [self._stand_in(Verdict.NOT_RUN, report.longrepr[2])]
        message = f"The test ended without a verdict:\n{report.longreprtext[-2000:]}"
        return [self._stand_in(Verdict.INFRA_ERROR, message)]

    def _sent_with(self, report: pytest.TestReport) -> list["Result"]:
        if not hasattr(report, RESULTS):
            return []
        from harness.results.result import Result

        results = [Result.model_validate_json(line) for line in getattr(report, RESULTS)]
        if not hasattr(report, RESULT_FILES):
            return results
        sent = (ResultFiles(**files) for files in getattr(report, RESULT_FILES))
        return [self._deliver(result, sent) for result in results]

    def _deliver(self, result: "Result", sent: Iterator[ResultFiles]) -> "Result":
        """Write a result's files. A worker sends those of each earlier attempt first."""
        earlier = tuple(self._deliver(attempt, sent) for attempt in result.earlier_attempts)
        result = result.model_copy(update={"earlier_attempts": earlier})
        return next(sent).deliver(result, self._run)

    def _stand_in(self, verdict: Verdict, message: str) -> "Result":
        """Make the result of an attempt that gave none."""
        from harness.core.revisions import revisions
        from harness.core.toolchain import toolchain
        from harness.results.result import Result

        file, _, name = self._test.partition("::")
        earlier = len({result.id for result in self._results})
        suffix = f"#{earlier + 1}" if earlier and self._case is None else ""
        suite = PurePosixPath(file).stem.removeprefix("test_")
        suite, case, target = self._case or (suite, name + suffix, _UNKNOWN_TARGET)
        return Result(
            id=self._test + suffix,
            suite=suite,
            case=case,
            target=target,
            verdict=verdict,
            stage=Stage.EAGER,
            message=message,
            seed=self._run.settings.seed,
            toolchain=toolchain(),
            revisions=dict(revisions()),
        )
