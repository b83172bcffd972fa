"""The folder that `--report` names: begun, added to, resumed and closed. Imports no torch."""

import contextlib
import errno
import fcntl
import itertools
import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from harness.core.errors import UsageError
from harness.core.revisions import revisions
from harness.core.stored import Record, write_atomically
from harness.core.toolchain import toolchain
from harness.reports import PAGE_FILE, REPORT_FILES, write_reports
from harness.reports.run_file import (
    JOURNAL_FILE,
    RUN_FILE,
    Content,
    EndedTest,
    RunFile,
    read_journal,
    read_run,
)
from harness.reports.run_ownership import EARLIER_FOLDER, LOCK_FILE, require_ours
from harness.reports.run_reader import RunReader
from harness.reports.text import some_of
from harness.results.declarations import Declaration, joined_declarations
from harness.results.evidence import CASES_FOLDER, FAILURES_FOLDER
from harness.results.result import Result
from harness.results.results_file import RESULTS_FILE, read_results

logger = logging.getLogger(__name__)

_ONE_REPORT = (RESULTS_FILE, JOURNAL_FILE, FAILURES_FOLDER, CASES_FOLDER, *REPORT_FILES, RUN_FILE)
_START_AGAIN = "leave out --resume to start again"


@contextlib.contextmanager
def writing(what: str, folder: Path) -> Iterator[None]:
    """Turn a failure to write `what` in `folder` into a UsageError that gives the remedy."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = {
            errno.ENOSPC: "Free some space, or name another folder",
            errno.EDQUOT: "Free some space, or name another folder",
            errno.EFBIG: "Raise the limit on the size of files (ulimit -f)",
        }.get(error.errno or 0, "Name another folder")
        raise UsageError(f"Cannot write {what} in {folder}: {error.strerror}. {remedy}") from None


def claim(folder: Path) -> BinaryIO:
    """Make `folder` if need be, and lock it until the returned file is closed.

    Raises:
        UsageError: It holds someone else's files under our names, or another run has it.
    """
    require_ours(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = (folder / LOCK_FILE).open("ab")
    try:
        # Unlike flock, this is not inherited by forked children, which may outlive a kill.
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            lock.close()
            message = f"Another run is writing to {folder}. Wait for it, or name another folder"
            raise UsageError(message) from None
    return lock


def move_aside(folder: Path) -> Path | None:
    """Move the report in a claimed folder to `earlier/N`, and return that.

    A run with no result and no evidence is no loss, so it is deleted.
    """
    present = [name for name in _ONE_REPORT if (folder / name).exists()]
    results = folder / RESULTS_FILE
    has_results = results.exists() and results.stat().st_size > 0
    has_evidence = FAILURES_FOLDER in present or CASES_FOLDER in present
    only_reports = RUN_FILE not in present and not set(present).isdisjoint(REPORT_FILES)
    if not (has_results or has_evidence or only_reports):
        for name in present:
            (folder / name).unlink()
        return None
    places = (folder / EARLIER_FOLDER / str(number) for number in itertools.count(1))
    place = next(path for path in places if not os.path.lexists(path))
    logger.info("Moving the earlier report to %s", place)
    place.mkdir(parents=True)
    for name in present:
        (folder / name).rename(place / name)
    return place


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class RunFolder:
    """Writes one run into a folder, which it locks until it is closed or the process dies.

    A kill at any moment must leave a run that says it is unfinished and can be resumed. So
    run.json is marked finished last, and a test's line in the journal, which gives the number of
    its results, is written before them. `resume` keeps the tests whose results are all there.

    Args:
        path: The folder, which is made if it is absent.
        options: Those that decide the results. `resume` must find them unchanged.

    Raises:
        UsageError: The folder holds someone else's files under our names, or another run has it.
    """

    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        self.path = path
        self.results = path / RESULTS_FILE
        self.page = path / PAGE_FILE
        # The tests that had ended before `resume`, by their ids.
        self.finished_earlier: dict[str, EndedTest] = {}
        self._run = RunFile(
            toolchain=toolchain(),
            revisions=dict(revisions()),
            options=dict(options),
            finished=False,
            started=_now(),
        )
        self._content: Content = {}
        self._resumed = False
        self._written = 0
        self._lock = claim(path)

    def begin(self) -> Path | None:
        """Start a new run. Returns where an earlier report went, if there was one."""
        moved_to = move_aside(self.path)
        logger.info("Beginning a run in %s", self.path)
        self._mark_unfinished()
        self._replace(JOURNAL_FILE, ())
        self._replace(RESULTS_FILE, ())
        return moved_to

    def resume(
        self, on_kept: Callable[[Result], object], content_now: Callable[[Content], Content]
    ) -> bool:
        """Take up the run that is in the folder, keeping the results of the tests that ended.

        Args:
            on_kept: Called with each result that is kept.
            content_now: Gives today's digests of what the run recorded.

        Returns:
            False if there is no run to resume.

        Raises:
            UsageError: The options, the toolchain or the tests are not those of that run.
        """
        earlier = read_run(self.path)
        has_results = self.results.exists() and self.results.stat().st_size > 0
        if not has_results and not any(read_journal(self.path)):
            return False
        if earlier is None or earlier.parts or earlier.format == 1:
            raise UsageError(
                f"Cannot resume the run in {self.path}: it is a merge, is from an older etconform, "
                f"or has lost its {RUN_FILE}, so its tests are unknown. {_START_AGAIN.capitalize()}"
            )
        self._require_same_options(earlier)
        kept_fields = {"started": earlier.started, "declared": earlier.declared}
        self._run = self._run.model_copy(update=kept_fields)
        self._content, self._resumed = dict(earlier.content), True
        self._merge_content(content_now(earlier.content))
        self.results.touch()
        journal = {entry.test: entry for entry in read_journal(self.path)}

        def test_of(result: Result) -> str:
            return result.id if result.id in journal else result.id.rpartition("#")[0]

        counts = Counter(map(test_of, read_results(self.results, skip_torn_end=True)))
        ended = {name: entry for name, entry in journal.items() if counts[name] == entry.results}

        def kept() -> Iterator[Result]:
            for result in read_results(self.results, skip_torn_end=True):
                if test_of(result) in ended:
                    on_kept(result)
                    self._written += 1
                    yield result

        self._mark_unfinished()
        self._replace(RESULTS_FILE, kept())
        self._replace(JOURNAL_FILE, ended.values())
        self.finished_earlier = ended
        logger.info("Resuming the run in %s, after %d tests", self.path, len(ended))
        return True

    def note_content(self, content: Content) -> None:
        """Record digests of what the tests use. Raises UsageError if a resumed run had others."""
        before = dict(self._content)
        self._merge_content(content)
        if self._content != before:
            self._save()

    def note_declarations(self, texts: Mapping[str, str]) -> None:
        """Record what some targets declare. Each text is a `Declaration` as JSON."""
        if texts:
            new = {name: Declaration.model_validate_json(text) for name, text in texts.items()}
            declared = joined_declarations([self._run.declared, new])
            self._run = self._run.model_copy(update={"declared": declared})
            self._save()

    def append(self, results: Sequence[Result], ended: EndedTest | None = None) -> None:
        """Add results. `ended` is the test that these are all the results of."""
        if ended is not None:
            self._append(JOURNAL_FILE, [ended])
        self._append(RESULTS_FILE, results)
        self._written += len(results)

    def close(self, *, finished: bool, gaps: Sequence[str] = ()) -> None:
        """Write the reports and release the folder.

        `finished` says whether every test has ended, and `gaps` what else the run lacks.
        """
        with self._lock:
            self._save(finished=finished, ended=_now(), results=self._written, gaps=tuple(gaps))
            shard = self._run.options.get("--shard")
            reader = RunReader(every_shard=False)
            notes = [f"This is only shard {shard}."] if shard else []
            write_reports(reader.read(self.path), self.path, notes=notes, reader=reader)

    def _save(self, **fields: object) -> None:
        self._replace(RUN_FILE, [self._run.model_copy(update={"content": self._content, **fields})])

    def _mark_unfinished(self) -> None:
        self._save()
        # They would describe an earlier state, if this run were killed.
        for name in REPORT_FILES:
            (self.path / name).unlink(missing_ok=True)

    def _require_same_options(self, earlier: RunFile) -> None:
        then, now = (run.toolchain | run.options for run in (earlier, self._run))
        differences = [
            f"{name} was {json.dumps(then.get(name))}, and is now {json.dumps(now.get(name))}"
            for name in then | now
            if then.get(name) != now.get(name)
        ]
        if differences:
            raise UsageError(
                f"Cannot resume the run in {self.path}, whose toolchain or options differ: "
                f"{'; '.join(differences)}. Restore them, or {_START_AGAIN}"
            )

    def _merge_content(self, content: Content) -> None:
        changed = [
            name
            for name, digest in content.items()
            if digest is None or self._content.get(name, digest) != digest
        ]
        if changed and self._resumed:
            raise UsageError(
                f"Cannot resume the run in {self.path}, because this has changed since it began: "
                f"{some_of(changed)}. Restore it, or {_START_AGAIN}"
            )
        self._content |= content | dict.fromkeys(changed)

    def _append(self, name: str, records: Sequence[Record]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write("".join(record.model_dump_json() + "\n" for record in records))

    def _replace(self, name: str, records: Iterable[Record]) -> None:
        write_atomically(self.path / name, (record.model_dump_json() + "\n" for record in records))
