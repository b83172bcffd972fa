"""`etconform diff OLD NEW`."""

import argparse
import math
import sys
from pathlib import Path

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError

_MOST_LISTED = 20


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Compare two runs; exits 1 on a regression

    It also exits 1 if either run is incomplete or mixed, or the two cannot be compared.
    """
    for name in ("old", "new"):
        parser.add_argument(
            name, metavar=name.upper(), type=Path, help="a --report folder, or its results.jsonl"
        )
    parser.add_argument(
        "--drift",
        metavar="PERCENT",
        type=_percent,
        default=5.0,
        help="list error, size, memory and cycles that change by more; default: 5",
    )
    parser.add_argument(
        "--max-growth",
        metavar="PERCENT",
        type=_percent,
        default=math.inf,
        help="size, memory or cycles that grow by more are a regression",
    )
    parser.add_argument(
        "--strict", action="store_true", help="upward drift and cases that went are regressions too"
    )
    parser.add_argument(
        "--all", action="store_true", help=f"list more than {_MOST_LISTED} changes of each kind"
    )
    parser.add_argument("--markdown", action="store_true", help="for a CI job's page")
    options = parser.parse_args(argv)

    from harness.reports.changes import (
        ComparedRun,
        changed_conditions,
        find_changes,
        lacks_costs,
        why_incomparable,
    )
    from harness.reports.changes_text import as_markdown, as_text
    from harness.reports.run_reader import RunReader
    from harness.reports.text import counted
    from harness.results.results_file import reading_progress

    old_reader, new_reader = RunReader(), RunReader()
    with reading_progress([options.old, options.new]) as progress:
        old = ComparedRun(old_reader.read(options.old, progress))
        new = ComparedRun(new_reader.read(options.new, progress))
    common = len(old.cases.keys() & new.cases.keys())
    if not new.cases:
        raise UsageError(f"{options.new} has no results, so it shows nothing. Run it again")
    growth = options.max_growth / 100
    changes = find_changes(old, new, options.drift / 100, growth)
    regressed = {change.name for change in changes if change.is_regression(options.strict, growth)}
    doubts = [
        *(f"{options.old}: {gap}" for gap in old_reader.gaps()),
        *(f"{options.new}: {gap}" for gap in new_reader.gaps()),
        *why_incomparable(old, new),
    ]
    if old_reader.tiers and new_reader.tiers and old_reader.tiers != new_reader.tiers:
        was, now = (", ".join(sorted(reader.tiers)) for reader in (old_reader, new_reader))
        doubts.append(f"The tier went from {was} to {now}.")
    if growth < math.inf and (unknown := lacks_costs(old, new)):
        doubts.append(f"Only one run has the memory or estimates of {counted(unknown, 'result')}.")
    outcome = "Incomplete comparison" if doubts else "No regression"
    if regressed:
        outcome = counted(len(regressed), "regression")
    preamble = [
        f"{outcome} from {options.old} to {options.new}, with {counted(common, 'case')} in common",
        *changed_conditions(old, new),
        *(f"Warning: {doubt}" for doubt in doubts),
    ]
    write = as_markdown if options.markdown else as_text
    sys.stdout.writelines(write(preamble, changes, None if options.all else _MOST_LISTED))
    return EXIT_FINDING if regressed or doubts else EXIT_GOOD


def _percent(text: str) -> float:
    try:
        if (percent := float(text.removesuffix("%"))) >= 0:
            return percent
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is no percentage; write one like 5 or 0.5")
