"""`etconform replay BUNDLE... --device D`."""

import argparse
import shutil
from pathlib import Path

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.errors import UsageError
from harness.settings import Settings, parse_deadline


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
    from harness.replay import find_bundles, plan, replay
    from harness.run_folder import RunFolder
    from harness.summary import Summary

    usual = Settings()
    settings = Settings(
        devices=tuple(dict.fromkeys(options.device or ())),
        lab=options.lab or usual.lab,
        deadline=parse_deadline(options.deadline) if options.deadline else usual.deadline,
    )
    planned, left_out = plan(find_bundles(options.bundles), settings)
    folder = None
    if options.report is not None:
        failures = options.report.resolve() / "failures"
        if any(each.folder.resolve().is_relative_to(failures) for each in planned):
            raise UsageError(f"The bundles are part of {options.report}. Name another --report")
        asked = {"replay": list(map(str, options.bundles)), "--device": sorted(settings.devices)}
        folder = RunFolder(options.report, asked)
        if moved_to := folder.begin():
            print(f"The report that was there before is now in {moved_to}")
    summary, all_passed = Summary(), True
    for number, each in enumerate(planned, 1):
        results = replay(each, settings, options.report)
        for result in results:
            summary.add(result)
            all_passed &= result.is_clean_pass
            print(f"[{number}/{len(planned)}] {each.folder}: {result}", flush=True)
        if folder is not None:
            folder.append(results, None, failed=not all_passed)
    print("\n".join(["", *summary.lines(shutil.get_terminal_size().columns)]))
    if left_out:
        print(f"Left out, since no device asked for runs them: bundles for {', '.join(left_out)}")
    if folder is not None:
        folder.close(finished=True)
        print(f"Report: {folder.page}")
    return EXIT_GOOD if all_passed else EXIT_FINDING
