"""Receives every result in the controlling process, writes results.jsonl and sums up."""

import contextlib
from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.errors import UsageError
from harness.plugin.options import Run
from harness.plugin.outcomes import FALLBACK, PARCELS, RESULTS
from harness.plugin.parcel import Parcel
from harness.plugin.run_options import run_options
from harness.plugin.share import FINISHED_EARLIER
from harness.summary import Summary

if TYPE_CHECKING:
    from harness.result import Result
    from harness.run_folder import RunFolder

# xdist's name for the phase of a test whose worker died.
_LAST_PHASES = ("teardown", "???")


@dataclass
class _Test:
    """One that has begun and not ended."""

    results: list["Result"] = field(default_factory=list)
    retried: list["Result"] = field(default_factory=list)
    fallback: str | None = None
    failed: bool = False
    runs_again: bool = False


class Report:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._folder: RunFolder | None = None
        self._summary = Summary()
        self._tests: dict[str, _Test] = defaultdict(_Test)
        self._ended = 0
        self._notes: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        run, config = self._run, session.config
        if config.getoption("collectonly"):
            return
        if run.bundles is not None:
            with _writing("bundles", run.bundles):
                run.bundles.mkdir(parents=True, exist_ok=True)
        if run.report is not None:
            with _writing("a report", run.report):
                self._open(config, run.report)

    def pytest_report_header(self) -> list[str]:
        return self._notes

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = self._tests[report.nodeid]
        if report.when == "setup":
            test.runs_again = False
            test.fallback = getattr(report, FALLBACK, None)
        results = self._results_in(report, test)
        outcome: str = report.outcome
        if outcome == "rerun":
            test.retried += test.results + results
            test.results, test.runs_again = [], True
            return
        test.results += results
        test.failed |= report.failed
        if report.when in _LAST_PHASES and not test.runs_again:
            self._end(report.nodeid)

    # After other plugins have settled the exit status, and before the closing table.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        # An interrupted run may end between two attempts, or before a test's teardown.
        for test in self._tests.values():
            if not test.results:
                test.results, test.retried = test.retried[-1:], test.retried[:-1]
            self._write(_with_attempts(test.results, test.retried), None, failed=test.failed)
        yield
        if self._folder is None:
            return
        status = pytest.ExitCode
        if any(self._folder.finished_earlier.values()) and session.exitstatus == status.OK:
            session.exitstatus = status.TESTS_FAILED
        ran_out = session.exitstatus in (status.OK, status.TESTS_FAILED, status.NO_TESTS_COLLECTED)
        self._folder.close(finished=ran_out and self._ended >= session.testscollected)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = self._summary.lines(terminalreporter.config.get_terminal_writer().fullwidth)
        if self._folder is not None and not self._run.certifying:
            lines.append(f"Results: {self._folder.results}")
            lines.append(f"Report: {self._folder.page}")
        if self._run.bundles is not None:
            lines.append(f"Bundles: {self._run.bundles}")
        if lines := lines + self._notes:
            terminalreporter.ensure_newline()
            terminalreporter.section("etconform")
            terminalreporter.write_line("\n".join(lines))

    def _open(self, config: pytest.Config, path: Path) -> None:
        from harness.run_folder import RunFolder

        folder = RunFolder(path, run_options(config, self._run))
        if self._run.resume and folder.resume(self._summary.add):
            earlier = folder.finished_earlier
            config.stash[FINISHED_EARLIER] = list(earlier)
            self._notes.append(
                f"Resumed: {len(earlier)} tests had ended before, "
                f"and {sum(earlier.values())} of them had failed"
            )
        elif moved_to := folder.begin():
            self._notes.append(f"The report that was there before is now in {moved_to}")
        elif self._run.resume:
            self._notes.append("There was no run to resume, so this one began afresh")
        self._folder = folder

    def _results_in(self, report: pytest.TestReport, test: _Test) -> list["Result"]:
        sent: list[str] = getattr(report, RESULTS, [])
        fallback = None
        if sent or report.when != "setup" or not report.passed:
            fallback, test.fallback = test.fallback, None
        if not sent and (fallback is None or report.skipped):
            return []
        from harness.result import Result

        if sent or fallback is None:
            results = [Result.model_validate_json(line) for line in sent]
            for number, parcel in enumerate(getattr(report, PARCELS, ())):
                results[number] = Parcel(**parcel).deliver(results[number], self._run)
            return results
        result = Result.model_validate_json(fallback)
        message = f"{result.message}:\n{report.longreprtext[-2000:]}"
        return [result.model_copy(update={"message": message})]

    def _end(self, name: str) -> None:
        test = self._tests.pop(name)
        self._ended += 1
        self._write(_with_attempts(test.results, test.retried), name, failed=test.failed)

    def _write(self, results: list["Result"], ended: str | None, *, failed: bool) -> None:
        for result in results:
            self._summary.add(result)
        if self._folder is not None:
            self._folder.append(results, ended, failed=failed)


@contextlib.contextmanager
def _writing(what: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write {what} in {folder}: {error.strerror}. Name another folder"
        raise pytest.UsageError(message) from None
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _with_attempts(results: list["Result"], earlier: list["Result"]) -> list["Result"]:
    """Files each earlier attempt under the result that is most like it."""
    attempts: list[list[Result]] = [[] for _ in results]
    for attempt in earlier if results else ():
        likeness = [(each.id == attempt.id, each.device == attempt.device) for each in results]
        attempts[likeness.index(max(likeness))].append(attempt)
    return [
        result.model_copy(update={"earlier_attempts": tuple(own)})
        for result, own in zip(results, attempts, strict=True)
    ]
