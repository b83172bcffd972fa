"""`etconform report RUN...`."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_GOOD
from harness.errors import UsageError

if TYPE_CHECKING:
    from harness.reports.digest import Digest

_DEFAULT_FOLDER = Path("report")


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Write the reports of a run, or merge several runs into one"""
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
    from harness.results_file import read_results, reading_progress, results_path
    from harness.run_folder import gaps

    runs = list({results_path(run).resolve(): run for run in options.runs}.values())
    folder = options.out or (results_path(runs[0]).parent if len(runs) == 1 else _DEFAULT_FOLDER)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder with --out")
    homes = [results_path(run).parent for run in runs]
    notes = gaps(dict.fromkeys(homes))
    if len(runs) == 1 and homes[0].resolve() == folder.resolve():
        with reading_progress(runs) as progress:
            digest = write_reports(read_results(runs[0], progress=progress), folder, notes=notes)
    else:
        digest = _merge(runs, folder, notes)
    for note in digest.notes:
        print(f"Warning: {note}")
    print(f"{digest.tally.capitalize()}: {folder / PAGE_FILE}")
    return EXIT_GOOD


def _merge(runs: list[Path], folder: Path, notes: list[str]) -> "Digest":
    from harness.reports import write_reports
    from harness.reports.merge import merge_runs
    from harness.results_file import reading_progress
    from harness.run_folder import move_aside

    folder.mkdir(parents=True, exist_ok=True)
    # Made apart, so that a run that is refused leaves the folder as it was.
    with tempfile.TemporaryDirectory(prefix=".merging-", dir=folder) as name:
        with reading_progress(runs) as progress:
            results = merge_runs(runs, Path(name), progress)
            digest = write_reports(results, Path(name), notes=notes)
        if moved_to := move_aside(folder):
            print(f"The report that was there before is now in {moved_to}")
        for path in Path(name).iterdir():
            if path.is_dir():
                shutil.copytree(path, folder / path.name, symlinks=True, dirs_exist_ok=True)
            else:
                path.replace(folder / path.name)
    return digest
