"""Reads results.jsonl, a line at a time. Imports no torch."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from harness.core import limits
from harness.core.errors import UsageError
from harness.core.progress import Progress, progress_bar
from harness.core.stored import parse_json, validated
from harness.results.result import Result

logger = logging.getLogger(__name__)

FORMAT = 2
RESULTS_FILE = "results.jsonl"
# Up to this length a line is parsed the quick way, which checks no limit.
_USUAL_LINE_BYTES = 64 * limits.KIB


def file_within(folder: Path, name: str) -> Path | None:
    """Return the path of one of a run's files, or None if it is absent.

    Raises:
        UsageError: It is a link that leads out of the folder, or no plain file.
    """
    path = folder / name
    if not os.path.lexists(path):
        return None
    if not path.is_file() or not path.resolve().is_relative_to(folder.resolve()):
        raise UsageError(
            f"{path} is a link out of the run's folder, or no plain file. Put a copy in its place"
        )
    return path


def results_path(run: Path) -> Path:
    """Find the results of a run, named by its folder or the file. Raises UsageError if absent."""
    path = file_within(run, RESULTS_FILE) if run.is_dir() else run
    if path is None or not path.exists():
        raise UsageError(
            f"There is no {path or run / RESULTS_FILE}. Name a folder that `--report DIR` wrote"
        )
    return path


def numbered_lines(path: Path, progress: Progress | None = None) -> Iterator[tuple[str, bytes]]:
    """Yield each line that is not blank, after the words that name it in an error.

    `progress` is told of the bytes that are read.

    Raises:
        UsageError: The file cannot be read, or it or a line is over its limit.
    """
    try:
        with path.open("rb") as file:
            limits.RESULTS_FILE.check(os.fstat(file.fileno()).st_size, path)
            for number in itertools.count(1):
                line = file.readline(limits.RESULT_LINE.size + 1)
                if not line:
                    return
                where = f"{path}, line {number}"
                limits.RESULT_LINE.check(len(line), where)
                if progress is not None:
                    progress(len(line))
                if not line.isspace():
                    yield where, line
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def reading_progress(runs: Sequence[Path]) -> contextlib.AbstractContextManager[Progress]:
    """Return a progress bar for reading `runs`. It gives the `progress` for `read_results`.

    Raises:
        UsageError: One of them has no results.
    """
    return progress_bar(sum(results_path(run).stat().st_size for run in runs), "Reading", "B")


def read_results(
    run: Path, *, skip_torn_end: bool = False, progress: Progress | None = None
) -> Iterator[Result]:
    """Yield a run's results in order.

    Args:
        run: Its folder, or the file itself.
        skip_torn_end: Whether to leave out a last line that a killed run left unfinished.
        progress: Is told of the bytes that are read.

    Raises:
        UsageError: A line is damaged, newer or over a limit. The message names it.
    """
    logger.info("Reading the results in %s", run)
    for where, line in numbered_lines(results_path(run), progress):
        if line.endswith(b"\n") or not _is_torn(line):
            yield parse_result(line, where)
        elif not skip_torn_end:
            raise UsageError(
                f"{where} is cut off, as when a run is killed. "
                "Finish the run with --resume, or delete that line"
            )


def _is_torn(line: bytes) -> bool:
    try:
        parse_json(line, Path(), "")
    except UsageError:
        return line.startswith(b"{")
    return False


def parse_result(line: bytes, where: str) -> Result:
    """Parse one line of results.jsonl. Raises UsageError, which names the line as `where`."""
    if len(line) <= _USUAL_LINE_BYTES:
        with contextlib.suppress(ValidationError):
            result = Result.model_validate_json(line)
            # Only attempts within attempts can nest without end.
            if not any(attempt.earlier_attempts for attempt in result.earlier_attempts):
                return _migrated(result)
    content = parse_json(line, Path(where), "Restore the file, or run again")
    return _migrated(validated(Result, content, Path(where), FORMAT))


def _migrated(result: Result) -> Result:
    """Give a result of format 1 its `cause`, which that format kept within the message."""
    if result.format != 1:
        return result
    cause = result.message.partition("\nCause: ")[2] or None
    earlier = tuple(map(_migrated, result.earlier_attempts))
    return result.model_copy(update={"cause": cause, "earlier_attempts": earlier})
