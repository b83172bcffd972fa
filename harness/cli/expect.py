"""`etconform expect RUN...`."""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError

if TYPE_CHECKING:
    from harness.results.result import Result


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Propose changes to the expectation files, as a diff

    Start it in pytest's root folder. It changes no file, and exits 1 if it proposes anything.
    """
    parser.add_argument(
        "runs",
        metavar="RUN",
        type=Path,
        nargs="+",
        help="a --report folder, or its results.jsonl; one for each toolchain that you support",
    )
    options = parser.parse_args(argv)

    from harness.proposals.editing import proposed_diff
    from harness.proposals.plan import plan
    from harness.reports.text import printable
    from harness.results.expectations import FOLDER, expectation_files, read_expectations

    by_folder, notes = _results_by_folder(options.runs)
    diff = ""
    for folder, results in sorted(by_folder.items()):
        paths = expectation_files(folder)
        known = [(path, entry) for path in paths for entry in read_expectations(path)]
        made = plan(folder / FOLDER, known, results)
        notes += made.notes
        for path in sorted({*paths, *made.added}):
            entries = [entry for entry in made.entries if entry.path == path]
            diff += proposed_diff(path, entries, made.added.get(path, []))
    sys.stdout.buffer.write(diff.encode())
    sys.stdout.flush()
    for note in dict.fromkeys(notes if diff else [*notes, "No expectation needs to change"]):
        print(f"{printable(note)}.", file=sys.stderr)
    return EXIT_FINDING if diff else EXIT_GOOD


def _results_by_folder(runs: list[Path]) -> tuple[dict[Path, list["Result"]], list[str]]:
    from harness.core.verdicts import Verdict
    from harness.results.error_limits import measured_errors
    from harness.results.expectations import can_be_expected
    from harness.results.results_file import read_results, reading_progress

    by_file: dict[str, list[Result]] = defaultdict(list)
    left_out: Counter[str] = Counter()
    unsized = 0
    with reading_progress(runs) as progress:
        for run in runs:
            for result in read_results(run, progress=progress):
                wrong = result.verdict is Verdict.MISMATCH
                if wrong and not measured_errors(result):
                    unsized += 1
                elif result.verdict is Verdict.PASS or can_be_expected(result.verdict):
                    _require_versions(result, run)
                    # The figures are most of a result's memory.
                    errors = result.errors if wrong else {}
                    slim = result.model_copy(update={"errors": errors, "timings": {}, "facts": {}})
                    by_file[result.id.partition("::")[0]].append(slim)
                elif result.verdict.is_failure:
                    left_out[result.verdict] += 1
                if result.differs_from:
                    left_out["devices differ"] += 1

    by_folder: dict[Path, list[Result]] = defaultdict(list)
    for name, results in by_file.items():
        if not Path(name).is_file():
            raise UsageError(
                f"The results are of {name}, which is not in {Path.cwd()}. Start this command in "
                "pytest's root folder; for the built-in suites, that is a checkout of etconform"
            )
        by_folder[Path(name).parent] += results
    notes = [f"No expectation can excuse '{word}' ({n:,} of them)" for word, n in left_out.items()]
    if unsized:
        notes.append(
            f"Mismatches that were stored without their size are left out ({unsized:,} of them). "
            "Run them again"
        )
    return by_folder, notes


def _require_versions(result: "Result", run: Path) -> None:
    from packaging.version import InvalidVersion, Version

    try:
        for version in {result.toolchain["executorch"], *result.toolchain.values()}:
            Version(version)
    except (KeyError, InvalidVersion):
        raise UsageError(
            f"{run}: {result.id} does not give its toolchain's versions, which an expectation "
            "needs. Run it again"
        ) from None
