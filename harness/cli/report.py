"""`etconform report RUN...`."""

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError

if TYPE_CHECKING:
    from harness.reports.digest import Digest

_DEFAULT_FOLDER = Path("report")


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Write the reports of a run, or merge several runs into one

    Exits 1 if the results are incomplete or mixed. Failed cases do not change the status.
    """
    parser.add_argument(
        "runs", metavar="RUN", type=Path, nargs="+", help="a --report folder, or its results.jsonl"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help=f"default: the run's own folder, or {_DEFAULT_FOLDER}/ for several",
    )
    options = parser.parse_args(argv)

    from harness.reports import PAGE_FILE, write_reports
    from harness.reports.run_folder import writing
    from harness.reports.run_reader import RunReader
    from harness.results.results_file import reading_progress, results_path

    runs = list({results_path(run).resolve(): run for run in options.runs}.values())
    folder = options.out or (results_path(runs[0]).parent if len(runs) == 1 else _DEFAULT_FOLDER)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder with --out")
    with writing("a report", folder):
        if len(runs) == 1 and results_path(runs[0]).parent.resolve() == folder.resolve():
            reader = RunReader()
            with reading_progress(runs) as progress:
                digest = write_reports(reader.read(runs[0], progress), folder, reader=reader)
        else:
            digest = _merge(runs, folder)
    for note in digest.notes:
        print(f"Warning: {note}")
    print(f"{digest.tally.capitalize()}: {folder / PAGE_FILE}")
    return EXIT_FINDING if digest.gaps else EXIT_GOOD


def _merge(runs: list[Path], folder: Path) -> "Digest":
    from harness.reports import write_reports
    from harness.reports.merge import merge_runs
    from harness.reports.run_file import RUN_FILE
    from harness.reports.run_folder import claim, move_aside
    from harness.reports.run_ownership import require_ours
    from harness.reports.run_reader import RunReader
    from harness.results.results_file import reading_progress

    require_ours(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # Made apart, so that a run that is refused leaves the folder as it was.
    with tempfile.TemporaryDirectory(prefix=".merging-", dir=folder) as name:
        merged, reader = Path(name), RunReader()
        with reading_progress(runs) as progress:
            results = merge_runs(runs, merged, reader, progress)
            digest = write_reports(results, merged, reader=reader)
        with claim(folder):
            if moved_to := move_aside(folder):
                print(f"The report that was there before is now in {moved_to}")
            # run.json goes first, since results without it would pass for a whole run.
            for path in sorted(merged.iterdir(), key=lambda path: path.name != RUN_FILE):
                path.replace(folder / path.name)
    return digest
