"""Joins the runs of several shards or machines into one."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import UsageError
from harness.core.ownership import new_folder
from harness.core.progress import Progress
from harness.core.verdicts import Verdict
from harness.reports.run_file import RUN_FILE
from harness.reports.run_reader import RunReader, run_file_of, shard_in
from harness.results.evidence import FAILURES_FOLDER, folder_name
from harness.results.result import Result
from harness.results.results_file import FORMAT, RESULTS_FILE, results_path


class _Origin(NamedTuple):
    """Where a result came from, and what tells it from another of the same name."""

    run: Path
    shards: set[tuple[int, int] | None]
    file: str
    program: str | None
    verdict: Verdict

    def is_same_case(self, other: "_Origin") -> bool:
        """Say whether both are of one test, though their ids may have different roots."""
        if self.file == other.file:
            return True
        if None not in self.shards | other.shards and self.shards.isdisjoint(other.shards):
            return False
        shorter, longer = sorted((self.file, other.file), key=len)
        same_program = self.program is not None and self.program == other.program
        return not shorter or longer.endswith(f"/{shorter}") or same_program


def merge_runs(
    runs: Sequence[Path], folder: Path, reader: RunReader, progress: Progress
) -> Iterator[Result]:
    """Yield each result as it goes into the empty `folder` with its evidence, then write run.json.

    `reader` reads the `runs`, and so learns their gaps. `progress` is told of the bytes read.

    Raises:
        UsageError: A run is damaged, or two have a result for the same case and device.
    """
    seen: dict[tuple[str, str, str, str | None], list[_Origin]] = defaultdict(list)
    count = 0
    with (folder / RESULTS_FILE).open("w", encoding="utf-8") as file:
        for run in runs:
            source, shards = results_path(run).parent.resolve(), _shards(run)
            for result in reader.read(run, progress):
                path, _, test = result.id.partition("::")
                origin = _Origin(run, shards, path, result.program_sha256, result.verdict)
                namesakes = seen[result.suite, test, result.target, result.device]
                if not _is_repeat(result, origin, namesakes):
                    namesakes.append(origin)
                    # It is written with today's keys, whichever format it was read in.
                    current = result.model_copy(update={"format": FORMAT})
                    merged = _with_evidence(current, source, folder)
                    file.write(merged.model_dump_json() + "\n")
                    count += 1
                    yield merged
    described = reader.merged_run_file(count).model_dump_json() + "\n"
    (folder / RUN_FILE).write_text(described, encoding="utf-8")


def _shards(run: Path) -> set[tuple[int, int] | None]:
    stored = run_file_of(run)
    if stored is None:
        return {None}
    return {shard_in(part.options) for part in stored.parts} or {shard_in(stored.options)}


def _is_repeat(result: Result, origin: _Origin, namesakes: Sequence[_Origin]) -> bool:
    for first in namesakes:
        if first.run != origin.run and first.is_same_case(origin):
            # Runs on different devices each have the cases that never reach one.
            if result.device is None and result.verdict is first.verdict:
                return True
            raise UsageError(
                f"Both {first.run} and {origin.run} have a result for {result.id}. Merge the "
                "parts of one run; `etconform diff` compares two runs"
            )
    return False


def _with_evidence(result: Result, source: Path, folder: Path) -> Result:
    if result.evidence is None and not result.earlier_attempts:
        return result
    attempts = tuple(_with_evidence(attempt, source, folder) for attempt in result.earlier_attempts)
    evidence = _copy_evidence(result, source, folder)
    return result.model_copy(update={"evidence": evidence, "earlier_attempts": attempts})


def _copy_evidence(result: Result, source: Path, folder: Path) -> str | None:
    """Copy a result's evidence, if it is among the run's failures, and return its new place."""
    try:
        found = (source / (result.evidence or "")).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        return None
    if source / FAILURES_FOLDER not in found.parents or not found.is_dir():
        return None
    place = new_folder(folder / FAILURES_FOLDER / folder_name(result))
    _copy_plain_files(found, place)
    return place.relative_to(folder).as_posix()


def _copy_plain_files(source: Path, destination: Path) -> None:
    """Copy a folder, leaving out links, which may lead anywhere, and pipes and devices."""
    for path in source.rglob("*"):
        if path.is_file() and not path.is_symlink():
            copy = destination / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
