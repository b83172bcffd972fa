"""Reads results.jsonl, a line at a time. Imports no torch."""

import codecs
import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from harness.errors import UsageError
from harness.progress import Progress, progress_bar
from harness.result import Result
from harness.stored import validated

FORMAT = 1
RESULTS_FILE = "results.jsonl"


def results_path(run: Path) -> Path:
    """A run is named by its folder, or by the file itself."""
    path = run / RESULTS_FILE if run.is_dir() else run
    if not path.exists():
        raise UsageError(f"There is no {path}. Name a folder that `--report DIR` wrote")
    return path


def reading_progress(runs: Sequence[Path]) -> contextlib.AbstractContextManager[Progress]:
    return progress_bar(sum(results_path(run).stat().st_size for run in runs), "Reading", "B")


def read_results(
    run: Path, *, skip_torn_end: bool = False, progress: Progress | None = None
) -> Iterator[Result]:
    """Raises UsageError, which names the file and the line, for one that is damaged or newer.

    A torn end is a last line that a killed run left unfinished. `progress` is told of bytes read.
    """
    path = results_path(run)
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if progress is not None:
                    progress(len(line))
                if line.isspace():
                    continue
                try:
                    yield parse_result(line, f"{path}, line {number}")
                except _NotJson:
                    if line.endswith(b"\n") or not line.startswith(b"{"):
                        raise
                    if not skip_torn_end:
                        raise UsageError(
                            f"{path}, line {number} is cut off, as when a run is killed. "
                            "Finish the run with --resume, or delete that line"
                        ) from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


class _NotJson(UsageError):
    pass


def parse_result(line: bytes, where: str) -> Result:
    """`where` names the line in an error."""
    line = line.removeprefix(codecs.BOM_UTF8)
    try:
        return Result.model_validate_json(line)
    except ValidationError:
        pass
    try:
        content = json.loads(line.decode())
    except (ValueError, RecursionError):
        raise _NotJson(
            f"{where} is damaged: it is not JSON in UTF-8. Restore the file, or run again"
        ) from None
    return validated(Result, content, Path(where), FORMAT)
