"""Joins the runs of several shards or machines into one."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.errors import UsageError
from harness.evidence import FAILURES_FOLDER
from harness.progress import Progress
from harness.result import Result
from harness.results_file import RESULTS_FILE, read_results, results_path
from harness.verdicts import Verdict


def merge_runs(runs: Sequence[Path], folder: Path, progress: Progress) -> Iterator[Result]:
    """Yields each result as it goes into the empty `folder`, with its evidence."""
    seen: dict[tuple[str, str | None], tuple[Path, Verdict]] = {}
    with (folder / RESULTS_FILE).open("w", encoding="utf-8") as file:
        for run in runs:
            source = results_path(run).parent.resolve()
            for result in read_results(run, progress=progress):
                first, verdict = seen.setdefault((result.id, result.device), (run, result.verdict))
                if first != run:
                    # Runs on different devices each have the cases that never reach one.
                    if result.device is None and result.verdict is verdict:
                        continue
                    raise UsageError(
                        f"Both {first} and {run} have a result for {result.id}. Merge the parts "
                        "of one run; `etconform diff` compares two runs"
                    )
                merged = _with_evidence(result, source, folder)
                file.write(merged.model_dump_json() + "\n")
                yield merged


def _with_evidence(result: Result, source: Path, folder: Path) -> Result:
    if result.evidence is None and not result.earlier_attempts:
        return result
    attempts = tuple(_with_evidence(each, source, folder) for each in result.earlier_attempts)
    evidence = result.evidence and _copy(result.evidence, source, folder)
    return result.model_copy(update={"evidence": evidence, "earlier_attempts": attempts})


def _copy(evidence: str, source: Path, folder: Path) -> str | None:
    """None if it did not come with its run. Nothing outside the run's failures is ever copied."""
    try:
        found = (source / evidence).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        return None
    if source / FAILURES_FOLDER not in found.parents or not found.is_dir():
        return None
    wanted = folder / found.relative_to(source)
    others = (wanted.with_name(f"{wanted.name}-{n}") for n in itertools.count(2))
    place = next(path for path in itertools.chain([wanted], others) if not path.exists())
    shutil.copytree(found, place, symlinks=True)
    return place.relative_to(folder).as_posix()
