"""`etconform coverage RUN`."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.columns import counted, print_labelled, printable
from harness.core.errors import UsageError, choices

if TYPE_CHECKING:
    from harness.reports.coverage import TargetCoverage


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Say which of each back end's declared operators a run executed

    An operator counts as executed if it ran inside the delegate, or as a kernel of `cpu` or
    `portable`, and the program's outputs were compared.
    """
    parser.add_argument("run", metavar="RUN", type=Path, help="a --report folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--target", metavar="NAME", action="append", help="default: all in the run")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 on a gap that no record explains, or on a stale record",
    )
    options = parser.parse_args(argv)

    from harness.reports.coverage import CoverageTally
    from harness.reports.run_reader import RunReader
    from harness.results.results_file import reading_progress

    reader, tally = RunReader(), CoverageTally()
    with reading_progress([options.run]) as progress:
        for result in reader.read(options.run, progress):
            tally.add(result)
    targets, warnings = tally.by_target(reader.parts), list(reader.gaps())
    if not targets:
        raise UsageError(
            f"{options.run} does not record what its back ends declare. It is from an older "
            "etconform, is a replay, has lost its run.json, or lowered no case. "
            "Run the cases again with --report"
        )
    for name in options.target or ():
        if name not in targets:
            raise UsageError(f"{options.run} has no result on '{name}'. {choices(name, targets)}")
    targets = {name: targets[name] for name in options.target or targets}
    failing = [name for name, found in targets.items() if options.strict and not found.is_explained]
    if options.json:
        content = {name: dataclasses.asdict(found) for name, found in targets.items()}
        print(json.dumps({"targets": content, "warnings": warnings}, indent=1))
    else:
        for name, found in targets.items():
            _print_target(name, found)
        for warning in warnings:
            print(printable(f"Warning: {warning}"))
        if failing:
            print(printable(f"Unexplained gaps or stale records on {', '.join(failing)}"))
    return EXIT_FINDING if failing else EXIT_GOOD


def _print_target(target: str, found: "TargetCoverage") -> None:
    from harness.reports.coverage import with_dtypes

    print(printable(f"{target}: {found.summary}"))
    print_labelled("Executed", (f"{name}: {text}" for name, text in with_dtypes(found.executed)))
    for label, names in (
        ("Never right", found.never_right),
        ("Only lowered", found.only_lowered),
        ("No case", found.no_case),
    ):
        print_labelled(label, [", ".join(names)] if names else [])
    recorded = (f"{', '.join(names)}: {reason}" for reason, names in found.by_reason.items())
    print_labelled("Cannot execute", recorded)
    print_labelled(
        "Stale record", (f"{name} is {how}" for name, how in found.stale_records.items())
    )
    print_labelled("Undeclared", (f"{n}: {text}" for n, text in with_dtypes(found.undeclared)))
    if found.failed_early:
        cases = counted(found.failed_early, "case")
        print_labelled("Not counted", [f"The operators of {cases} that failed in lowering"])
