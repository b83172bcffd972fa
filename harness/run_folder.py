"""The folder that `--report` names: begun, added to, resumed and closed. Imports no torch."""

import errno
import fcntl
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from harness.errors import UsageError
from harness.evidence import CASES_FOLDER, FAILURES_FOLDER
from harness.reports import PAGE_FILE, REPORT_FILES, write_reports
from harness.result import Result
from harness.results_file import RESULTS_FILE, read_results
from harness.stored import Record, parse_json, read_bytes, validated
from harness.toolchain import toolchain

FORMAT = 1
RUN_FILE = "run.json"
JOURNAL_FILE = "finished.jsonl"
_OURS = (RUN_FILE, JOURNAL_FILE, RESULTS_FILE, *REPORT_FILES, FAILURES_FOLDER, CASES_FOLDER)
_START_AGAIN = "Leave out --resume to start again"


class RunFile(Record):
    format: Literal[1]
    toolchain: dict[str, str]
    options: dict[str, Any]
    # Whether every test that was selected has ended.
    finished: bool


class _Ended(Record):
    """A line of the journal. A test may have any number of results, so they alone cannot say."""

    format: Literal[1]
    test: str
    failed: bool
    results: int


def read_run(folder: Path) -> RunFile | None:
    path = folder / RUN_FILE
    if not path.is_file():
        return None
    content = parse_json(read_bytes(path), path, "Restore it, or run again")
    return validated(RunFile, content, path, FORMAT)


def gaps(folders: Iterable[Path]) -> list[str]:
    """What these runs lack, taken together."""
    found = []
    shards: dict[int, set[int]] = defaultdict(set)
    for folder in folders:
        if (run := read_run(folder)) is None:
            continue
        if not run.finished:
            found.append(f"The run in {folder} did not finish.")
        if shard := re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(run.options.get("--shard"))):
            shards[int(shard[2])].add(int(shard[1]))
    for count, present in sorted(shards.items()):
        if len(present) < count:
            absent = (str(each) for each in range(1, count + 1) if each not in present)
            names = ", ".join(itertools.islice(absent, 20))
            found.append(f"Only {len(present)} of {count} shards are here. Missing: {names}.")
    return found


def move_aside(folder: Path) -> Path | None:
    """Moves an earlier report to `earlier/N`, and returns that. A run with no result is no loss."""
    present = [name for name in _OURS if (folder / name).exists()]
    results = folder / RESULTS_FILE
    has_results = results.exists() and results.stat().st_size > 0
    if not has_results and (RUN_FILE in present or not set(present) & set(REPORT_FILES)):
        return None
    place = next(
        path for n in itertools.count(1) if not (path := folder / "earlier" / str(n)).exists()
    )
    place.mkdir(parents=True)
    for name in present:
        (folder / name).rename(place / name)
    return place


class RunFolder:
    """Holds the folder for one process, until it is closed or the process dies."""

    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        self.path = path
        self.results = path / RESULTS_FILE
        self.page = path / PAGE_FILE
        # For each test that had ended before `resume`, whether it failed.
        self.finished_earlier: dict[str, bool] = {}
        self._run = RunFile(format=1, toolchain=toolchain(), options=dict(options), finished=False)
        path.mkdir(parents=True, exist_ok=True)
        self._lock = (path / ".lock").open("w")
        try:
            # Unlike flock, this is not inherited by forked children, which may outlive a kill.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                message = f"Another run is writing to {path}. Wait for it, or name another folder"
                raise UsageError(message) from None

    def begin(self) -> Path | None:
        """Returns where an earlier report went, if there was one."""
        moved_to = move_aside(self.path)
        self._replace(JOURNAL_FILE, ())
        self._replace(RESULTS_FILE, ())
        self._mark(finished=False)
        return moved_to

    def resume(self, on_kept: Callable[[Result], object]) -> bool:
        """Keeps the results of the tests that ended. False if there is no run to resume."""
        earlier = read_run(self.path)
        if earlier is None:
            if self.results.exists() and self.results.stat().st_size:
                raise UsageError(
                    f"{self.path} has no {RUN_FILE}, so its options are unknown. {_START_AGAIN}"
                )
            return False
        self._require_same(earlier)
        self.results.touch()
        journal = {each.test: each for each in self._journal()}

        def test_of(result: Result) -> str:
            return result.id if result.id in journal else result.id.rpartition("#")[0]

        counts = Counter(map(test_of, read_results(self.results, skip_torn_end=True)))
        ended = {name: each for name, each in journal.items() if counts[name] == each.results}

        def kept() -> Iterator[Result]:
            for result in read_results(self.results, skip_torn_end=True):
                if test_of(result) in ended:
                    on_kept(result)
                    yield result

        self._mark(finished=False)
        self._replace(RESULTS_FILE, kept())
        self._replace(JOURNAL_FILE, ended.values())
        self.finished_earlier = {name: each.failed for name, each in ended.items()}
        return True

    def append(self, results: Sequence[Result], ended: str | None, *, failed: bool) -> None:
        """`ended` is the test that these are all the results of."""
        if ended is not None:
            entry = _Ended(format=1, test=ended, failed=failed, results=len(results))
            self._append(JOURNAL_FILE, [entry])
        self._append(RESULTS_FILE, results)

    def close(self, *, finished: bool) -> None:
        self._mark(finished=finished)
        notes = [] if finished else ["The run did not finish, so cases are missing."]
        if shard := self._run.options.get("--shard"):
            notes.append(f"This is only shard {shard}.")
        write_reports(read_results(self.results), self.path, notes=notes)
        self._lock.close()

    def _mark(self, *, finished: bool) -> None:
        self._replace(RUN_FILE, [self._run.model_copy(update={"finished": finished})])
        # They would describe an earlier state, if this run were killed.
        for name in REPORT_FILES:
            (self.path / name).unlink(missing_ok=True)

    def _require_same(self, earlier: RunFile) -> None:
        then, now = (run.toolchain | run.options for run in (earlier, self._run))
        differences = [
            f"{name} was {json.dumps(then.get(name))}, and is now {json.dumps(now.get(name))}"
            for name in then | now
            if then.get(name) != now.get(name)
        ]
        if differences:
            raise UsageError(
                f"Cannot resume the run in {self.path}, whose toolchain or options differ: "
                f"{'; '.join(differences)}. Restore them, or leave out --resume to start again"
            )

    def _journal(self) -> Iterator[_Ended]:
        path = self.path / JOURNAL_FILE
        # What follows the last line break is torn, or empty.
        for number, line in enumerate(read_bytes(path).split(b"\n")[:-1], 1):
            where = Path(f"{path}, line {number}")
            yield validated(_Ended, parse_json(line, where, _START_AGAIN), where, FORMAT)

    def _append(self, name: str, records: Sequence[Record]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write("".join(each.model_dump_json() + "\n" for each in records))

    def _replace(self, name: str, records: Iterable[Record]) -> None:
        """A kill leaves either the old file or the new one."""
        unfinished = self.path / f".{name}.part"
        with unfinished.open("w", encoding="utf-8") as file:
            file.writelines(each.model_dump_json() + "\n" for each in records)
        unfinished.replace(self.path / name)
