"""Receives every result in the controlling process, writes results.jsonl and sums up."""

import contextlib
import logging
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
from pytest import ExitCode

from harness.core.errors import UsageError
from harness.plugin.attempts import WORKER_DIED, Attempts
from harness.plugin.options import Run, recorded_options, runs_cases_here
from harness.plugin.sharding import FINISHED_EARLIER
from harness.plugin.worker_channel import WorkerChannel
from harness.reports.terminal import Summary

if TYPE_CHECKING:
    from harness.reports.run_folder import RunFolder

logger = logging.getLogger(__name__)

_RAN_TO_THE_END = (ExitCode.OK, ExitCode.TESTS_FAILED, ExitCode.NO_TESTS_COLLECTED)
_STOPPED_ON_PURPOSE = (ExitCode.INTERRUPTED, ExitCode.USAGE_ERROR)


class Report:
    """Writes each test's results once, and keeps an incomplete or idle run from exiting 0.

    It lives in the controlling process, and learns everything from pytest's reports and from the
    `WorkerChannel`. A test's results wait in its `Attempts` until its last attempt has ended.
    They are then written together, so that `--resume` can keep or repeat a test as a whole.
    """

    def __init__(self, config: pytest.Config, run: Run, channel: WorkerChannel) -> None:
        self._config, self._run, self._channel = config, run, channel
        self._folder: RunFolder | None = None
        self._summary = Summary()
        # None until some process has finished collecting.
        self._cases: dict[str, tuple[str, str, str]] | None = None
        self._begun: dict[str, Attempts] = {}
        self._ended: Counter[str] = Counter()
        self._any_passed_or_failed = False
        self._uncollected: list[str] = []
        self._notes: list[str] = []
        # Why nothing more can be written.
        self._error: str | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Open the folders of `--report` and `--save-bundles`, before any case runs."""
        run = self._run
        if self._config.getoption("collectonly") or not (run.bundles or run.report):
            return
        from harness.reports.run_folder import writing

        try:
            if run.report is not None:
                with writing("a report", run.report):
                    self._open(run.report)
            if run.bundles is not None:
                with writing("bundles", run.bundles):
                    run.bundles.mkdir(parents=True, exist_ok=True)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_report_header(self) -> list[str]:
        """Return the notes on a run that was resumed or moved aside."""
        return self._notes

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Note a file that could not be collected, which makes the run incomplete."""
        if report.failed:
            self._uncollected.append(report.nodeid)

    def pytest_collection_finish(self) -> None:
        """Read which cases were collected, and the digests of their files."""
        with self._stopping_on_error():
            self._read_inbox()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        """Read what a worker has collected."""
        self.pytest_collection_finish()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str) -> bool | None:
        """Keep a test from being retried if its worker died only after it had ended."""
        return self._has_ended(crashitem) or None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Take the report of a test's phase, and write its results after the last."""
        name, phase = report.nodeid, str(report.when)
        if self._error or (phase == WORKER_DIED and self._has_ended(name)):
            return
        if phase == WORKER_DIED:
            logger.info("A worker died while it ran %s", name)
        test = self._attempts(name)
        test.add(report)
        with self._stopping_on_error():
            self._read_inbox()
            if test.ended:
                self._write(name, self._begun.pop(name))
                self._ended[name] += 1

    # After other plugins have settled the exit status, and before the closing table.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Write the reports, and correct the exit status of a run that only seems good."""
        yield
        if not self._error and not self._config.getoption("collectonly"):
            with self._noting_error():
                self._finish(session)
        if self._error:
            session.exitstatus = ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Print the table of results, and where the files are."""
        lines = self._summary.lines(terminalreporter.config.get_terminal_writer().fullwidth)
        if self._folder is not None and not self._run.certifying and not self._error:
            lines.append(f"Results: {self._folder.results}")
            lines.append(f"Report: {self._folder.page}")
        if self._run.bundles is not None:
            lines.append(f"Bundles: {self._run.bundles}")
        if lines := lines + self._notes:
            terminalreporter.ensure_newline()
            terminalreporter.section("etconform")
            terminalreporter.write_line("\n".join(lines))

    def pytest_unconfigure(self) -> None:
        """Print, last of all, why the results could not be written."""
        if self._error:
            print(f"ERROR: {self._error}", file=sys.stderr)

    def _open(self, path: Path) -> None:
        from harness.plugin.content import content_now, package_digests
        from harness.reports import JUNIT_FILE
        from harness.reports.run_folder import RunFolder

        config, here = self._config, runs_cases_here(self._config)
        pytests_own = config.getoption("xmlpath", None)
        if pytests_own and Path(pytests_own).resolve() == (path / JUNIT_FILE).resolve():
            raise UsageError(f"--report writes {pytests_own}. Give --junit-xml another file")
        folder = RunFolder(path, recorded_options(config, self._run))
        # Workers on other machines answer for their own files, once they have collected.
        if self._run.resume and folder.resume(
            self._summary.add, lambda then: content_now(then, config.rootpath) if here else {}
        ):
            earlier = folder.finished_earlier.values()
            config.stash[FINISHED_EARLIER] = list(folder.finished_earlier)
            self._any_passed_or_failed = not all(test.skipped for test in earlier)
            self._notes.append(
                f"Resumed: {len(earlier)} tests had ended before, "
                f"and {sum(test.failed for test in earlier)} of them had failed"
            )
        elif moved_to := folder.begin():
            self._notes.append(f"The report that was there before is now in {moved_to}")
        elif self._run.resume:
            self._notes.append("There was no run to resume, so this one began afresh")
        folder.note_content(package_digests() if here else {})
        self._folder = folder

    def _attempts(self, name: str) -> Attempts:
        if name not in self._begun:
            self._begun[name] = Attempts(name, (self._cases or {}).get(name), self._run)
        return self._begun[name]

    def _has_ended(self, name: str) -> bool:
        once = self._config.getoption("dist", None) != "each"
        return once and name in self._ended and name not in self._begun

    def _read_inbox(self) -> None:
        errors = list(self._run.write_errors)
        while self._channel.inbox:
            message = self._channel.inbox.popleft()
            errors += message.get("write_errors", ())
            self._cases = message.get("cases", self._cases)
            if self._folder is not None:
                self._folder.note_content(message["content"])
                self._folder.note_declarations(message.get("declared", {}))
        if errors:
            raise UsageError(errors[0])

    def _write(self, name: str, test: Attempts) -> None:
        results = test.results()
        skipped = test.skipped and not test.failed
        self._any_passed_or_failed |= test.ended and not skipped
        for result in results:
            self._summary.add(result)
        if self._folder is not None:
            from harness.reports.run_file import EndedTest

            entry = EndedTest(test=name, failed=test.failed, skipped=skipped, results=len(results))
            self._folder.append(results, entry if test.ended else None)

    def _finish(self, session: pytest.Session) -> None:
        self._read_inbox()
        status = session.exitstatus
        unended = [name for name in self._cases or () if name not in self._ended]
        if self._config.pluginmanager.has_plugin("dsession") and status not in _STOPPED_ON_PURPOSE:
            for name in unended:
                self._attempts(name).give_up()
        # These stay out of the journal, so that --resume runs them.
        for name, test in self._begun.items():
            self._write(name, test)
        finished = (
            status in _RAN_TO_THE_END
            and self._cases is not None
            and not unended
            and self._ended.total() >= session.testscollected
        )
        if status == ExitCode.OK and (objection := self._objection(finished=finished)):
            self._notes.append(objection)
            session.exitstatus = ExitCode.TESTS_FAILED
        if self._folder is not None:
            gaps = [f"pytest could not collect {name}." for name in self._uncollected]
            self._folder.close(finished=finished, gaps=gaps)

    def _objection(self, *, finished: bool) -> str | None:
        """Say why a run that pytest would call good is not, or return None."""
        earlier = self._folder.finished_earlier.values() if self._folder else ()
        if any(test.failed for test in earlier):
            return "The run fails because of the tests that failed before it was resumed"
        if not finished and (self._folder or self._cases):
            return "The run fails because some of its tests never ended"
        worked = self._any_passed_or_failed or self._run.bundles is not None
        if self._summary.has_unrun_cases and not worked:
            return "The run fails because no test passed or failed, and some case was not_run"
        return None

    @contextlib.contextmanager
    def _noting_error(self) -> Iterator[None]:
        try:
            if self._folder is None:
                yield
            else:
                from harness.reports.run_folder import writing

                with writing("a report", self._folder.path):
                    yield
        except UsageError as error:
            self._error = str(error)

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        with self._noting_error():
            yield
        if self._error:
            pytest.exit("The run cannot go on", returncode=ExitCode.USAGE_ERROR)
