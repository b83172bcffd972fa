"""run.json and finished.jsonl, which say how a run was made and how far it got."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime

from harness.core import limits
from harness.core.revisions import Revision
from harness.core.stored import Record, parse_json, validated
from harness.results.declarations import Declaration
from harness.results.results_file import file_within, numbered_lines

FORMAT = 2
RUN_FILE = "run.json"
JOURNAL_FILE = "finished.jsonl"
# Begins the keys of `content` that stand for a whole package. The others are paths.
PACKAGE_PREFIX = "package "
_REMEDY = "Restore it, or run again without --resume"

# A digest of each package and test file. None where it changed while the run was going on.
Content = dict[str, str | None]


class RunPart(Record):
    """One of the runs that were merged."""

    toolchain: dict[str, str]
    options: dict[str, Any]
    content: Content
    seeds: tuple[int, ...]
    # The kinds of device that ran each target.
    device_kinds: dict[str, tuple[str, ...]]
    started: AwareDatetime | None = None
    ended: AwareDatetime | None = None
    declared: dict[str, Declaration] = {}
    revisions: dict[str, Revision] = {}


class RunFile(Record):
    """The content of run.json. Format 1 ends after `finished`."""

    format: Literal[1, 2] = 2
    toolchain: dict[str, str] = {}
    options: dict[str, Any] = {}
    # Whether every test that was selected has ended.
    finished: bool
    # A resumed run keeps its first start. A merge has these in its parts.
    started: AwareDatetime | None = None
    ended: AwareDatetime | None = None
    # How many results there were when the run was closed.
    results: int | None = None
    # What is known to be missing, in sentences for the reports.
    gaps: tuple[str, ...] = ()
    content: Content = {}
    # Those of the machine that wrote the run. A result has those that made its program.
    revisions: dict[str, Revision] = {}
    # What the toolchain that lowered the cases declared for each target.
    declared: dict[str, Declaration] = {}
    # Empty unless this is a merge.
    parts: tuple[RunPart, ...] = ()


class EndedTest(Record):
    """A line of the journal. A test may have any number of results, so they alone cannot say."""

    format: Literal[1, 2] = 2
    test: str
    failed: bool
    results: int
    skipped: bool = False


def read_run(folder: Path) -> RunFile | None:
    """Read a folder's run.json, or return None if it has none.

    Raises:
        UsageError: The file is damaged, newer, too large, or a link out of the folder.
    """
    path = file_within(folder, RUN_FILE)
    if path is None:
        return None
    content = parse_json(limits.read_limited(path, limits.RUN_FILE), path, _REMEDY)
    return validated(RunFile, content, path, FORMAT)


def read_journal(folder: Path) -> Iterator[EndedTest]:
    """Yield the tests that have ended, leaving out a last line that a kill cut off.

    Raises:
        UsageError: The journal is damaged, newer, too large, or a link out of the folder.
    """
    path = file_within(folder, JOURNAL_FILE)
    for where, line in numbered_lines(path) if path else ():
        if line.endswith(b"\n"):
            content = parse_json(line, Path(where), _REMEDY)
            yield validated(EndedTest, content, Path(where), FORMAT)
