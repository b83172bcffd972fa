"""`etconform replay BUNDLE... --device D`."""

import argparse
import contextlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError
from harness.core.settings import Settings, parse_deadline

if TYPE_CHECKING:
    from harness.reports.run_folder import RunFolder
    from harness.running.replay import Planned


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Run saved bundles on a device, without torch

    Exits 1 unless every bundle that it ran passed.
    """
    add = parser.add_argument
    add("bundles", metavar="BUNDLE", type=Path, nargs="+", help="a bundle, or a folder of them")
    add("--device", metavar="NAME", action="append", help="repeatable; default: the first ready")
    add("--lab", metavar="FILE", type=Path, help="boards, simulators and NPU settings")
    add("--deadline", metavar="SECONDS", help="for each run of a program")
    add("--report", metavar="DIR", type=Path, help="for the results, reports and failures")
    options = parser.parse_args(argv)
    from harness.reports.run_folder import writing
    from harness.reports.run_ownership import require_ours
    from harness.running.replay import find_bundles, plan

    usual = Settings()
    settings = Settings(
        devices=tuple(dict.fromkeys(options.device or ())),
        lab=options.lab or usual.lab,
        deadline=parse_deadline(options.deadline) if options.deadline else usual.deadline,
    )
    report: Path | None = options.report
    if report is not None:
        require_ours(report)
    planned, left_out = plan(find_bundles(options.bundles), settings)
    with writing("a report", report) if report else contextlib.nullcontext():
        asked = {"replay": list(map(str, options.bundles)), "--device": sorted(settings.devices)}
        folder = _begin(report, planned, asked) if report else None
        all_passed = _replay_all(planned, settings, folder)
        if left_out:
            targets = ", ".join(left_out)
            print(f"Left out, since no device asked for runs them: bundles for {targets}")
        if folder is not None:
            folder.close(finished=True)
            print(f"Report: {folder.page}")
    return EXIT_GOOD if all_passed else EXIT_FINDING


def _begin(report: Path, planned: list["Planned"], asked: dict[str, list[str]]) -> "RunFolder":
    from harness.reports.run_folder import RunFolder
    from harness.results.evidence import CASES_FOLDER, FAILURES_FOLDER

    # An earlier report is about to be moved, and they would go with it.
    for name in (FAILURES_FOLDER, CASES_FOLDER):
        if any(entry.folder.resolve().is_relative_to(report.resolve() / name) for entry in planned):
            raise UsageError(f"The bundles are part of {report}. Name another --report")
    folder = RunFolder(report, asked)
    if moved_to := folder.begin():
        print(f"The report that was there before is now in {moved_to}")
    return folder


def _replay_all(planned: list["Planned"], settings: Settings, folder: "RunFolder | None") -> bool:
    """Replay each bundle and print its results. Return whether every one is a pass."""
    from harness.reports.terminal import Summary
    from harness.running.replay import replay

    summary, all_passed = Summary(), True
    for number, entry in enumerate(planned, 1):
        results = replay(entry, settings, folder.path if folder else None)
        for result in results:
            summary.add(result)
            all_passed &= result.is_clean_pass
            print(f"[{number}/{len(planned)}] {entry.folder}: {result}", flush=True)
        if folder is not None:
            folder.append(results)
    print("\n".join(["", *summary.lines(shutil.get_terminal_size().columns)]))
    return all_passed
