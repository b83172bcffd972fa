"""Gives each test a recorder, and turns its results into what pytest shows."""

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from harness.core.errors import UsageError
from harness.plugin.options import Run
from harness.plugin.recorder import ItemRecorder
from harness.plugin.selection import suite_case
from harness.results.recording import recording

if TYPE_CHECKING:
    from harness.results.result import Result

# Attributes of a TestReport, which xdist carries to the controller. The first has Results as JSON.
RESULTS = "etconform_results"
# From a worker on another machine: the files that belong to each of the results.
RESULT_FILES = "etconform_result_files"


class Outcomes:
    """Records each test's results, in the process that runs it, and puts them on its reports."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._scope = contextlib.ExitStack()
        self._recorder: ItemRecorder | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        """Install a new recorder for this attempt at the test."""
        self._scope.close()
        self._recorder = ItemRecorder(item, self._run)
        self._scope.enter_context(recording(self._recorder))
        yield

    def pytest_sessionfinish(self) -> None:
        """Remove the last test's recorder."""
        self._scope.close()

    # Innermost, so that pytest-rerunfailures decides on the outcome as it is left here.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Attach the phase's results to its report, and set the outcome from them."""
        report = yield
        if self._recorder is None:
            return report
        case = suite_case(item)
        error = call.excinfo.value if call.excinfo else None
        if results := self._recorder.take_results(test_is_over=call.when == "teardown"):
            setattr(report, RESULTS, [result.model_dump_json() for result in results])
            if unsent := self._recorder.take_files():
                setattr(report, RESULT_FILES, [vars(files) for files in unsent])
            _show(report, results, error, brief=case is not None)
        elif case and isinstance(error, UsageError):
            report.longrepr = str(error)
        is_whole_test = call.when == "call" and not isinstance(report, pytest.SubtestReport)
        idle = self._recorder.idle_chain()
        if is_whole_test and report.passed and idle is not None:
            reason = f"{idle.verdict}: {idle.message}. Call run_method_and_compare_outputs()"
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, reason)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Drop the files from a report that was sent, since pytest keeps it to the end."""
        vars(report).pop(RESULT_FILES, None)


def _show(
    report: pytest.TestReport, results: list["Result"], error: BaseException | None, *, brief: bool
) -> None:
    from harness.results.exceptions import verdict_of

    refuted = [result for result in results if result.expectation and not result.expected]
    if refuted:
        report.outcome = "failed"
        report.longrepr = "\n".join(
            f"{result}\nAn expectation says otherwise: {result.expectation}\n"
            "If the defect is fixed or has changed, change the expectation.\n"
            f"Repeat with: {result.repeat}"
            for result in refuted
        )
    elif (error := verdict_of(error)) is not None and report.failed:
        findings = [
            found for found in error.results if found.verdict.is_failure or found.differs_from
        ]
        if all(found.expected and not found.differs_from for found in findings):
            report.outcome = "skipped"
            report.wasxfail = str(error.result.expectation)
        if brief:
            report.longrepr = str(error)
