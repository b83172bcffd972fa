"""Receives every result in the controlling process, writes results.jsonl and sums up."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.plugin.options import Run
from harness.plugin.outcomes import FALLBACK, RESULTS
from harness.plugin.recorder import FAILURES_FOLDER
from harness.summary import Summary

if TYPE_CHECKING:
    from harness.result import Result

RESULTS_FILE = "results.jsonl"


class Report:
    def __init__(self, run: Run) -> None:
        self._folder = run.report
        self._moved_to: Path | None = None
        self._summary = Summary()
        self._fallbacks: dict[str, str] = {}
        self._retried: dict[str, list[Result]] = defaultdict(list)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if session.config.getoption("collectonly"):
            self._folder = None
        if self._folder is None:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._moved_to = _move_earlier_run_aside(self._folder)
            (self._folder / RESULTS_FILE).touch()
        except OSError as error:
            message = (
                f"Cannot write a report in {self._folder}: {error.strerror}. Name another folder"
            )
            raise pytest.UsageError(message) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, FALLBACK):
            self._fallbacks[report.nodeid] = getattr(report, FALLBACK)
        results = self._results_in(report)
        outcome: str = report.outcome
        if outcome == "rerun":
            self._retried[report.nodeid] += results
        elif results:
            self._write(_with_attempts(results, self._retried.pop(report.nodeid, [])))

    def pytest_sessionfinish(self) -> None:
        # An interrupted run may end between two attempts.
        for *earlier, last in filter(None, self._retried.values()):
            self._write(_with_attempts([last], earlier))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = self._summary.lines(terminalreporter.config.get_terminal_writer().fullwidth)
        if self._folder is not None:
            lines.append(f"Results: {self._folder / RESULTS_FILE}")
        if self._moved_to is not None:
            lines.append(f"The report that was there before is now in {self._moved_to}")
        if lines:
            terminalreporter.ensure_newline()
            terminalreporter.section("etconform")
            terminalreporter.write_line("\n".join(lines))

    def _results_in(self, report: pytest.TestReport) -> list["Result"]:
        sent: list[str] = getattr(report, RESULTS, [])
        ended = bool(sent) or report.when != "setup" or not report.passed
        fallback = self._fallbacks.pop(report.nodeid, None) if ended else None
        if not sent and (fallback is None or report.skipped):
            return []
        from harness.result import Result

        if sent or fallback is None:
            return [Result.model_validate_json(line) for line in sent]
        result = Result.model_validate_json(fallback)
        message = f"{result.message}:\n{report.longreprtext[-2000:]}"
        return [result.model_copy(update={"message": message})]

    def _write(self, results: list["Result"]) -> None:
        for result in results:
            self._summary.add(result)
        if self._folder is not None:
            with (self._folder / RESULTS_FILE).open("a", encoding="utf-8") as file:
                file.write("".join(result.model_dump_json() + "\n" for result in results))


def _with_attempts(results: list["Result"], earlier: list["Result"]) -> list["Result"]:
    """Files each earlier attempt under the result that is most like it."""
    attempts: list[list[Result]] = [[] for _ in results]
    for attempt in earlier:
        likeness = [(each.id == attempt.id, each.device == attempt.device) for each in results]
        attempts[likeness.index(max(likeness))].append(attempt)
    return [
        result.model_copy(update={"earlier_attempts": tuple(own)})
        for result, own in zip(results, attempts, strict=True)
    ]


def _move_earlier_run_aside(folder: Path) -> Path | None:
    results = folder / RESULTS_FILE
    if not results.exists() or results.stat().st_size == 0:
        return None
    place = next(
        path for n in itertools.count(1) if not (path := folder / "earlier" / str(n)).exists()
    )
    place.mkdir(parents=True)
    for name in (RESULTS_FILE, FAILURES_FOLDER):
        if (folder / name).exists():
            (folder / name).rename(place / name)
    return place
