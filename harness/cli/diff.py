"""`etconform diff OLD NEW`."""

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError

if TYPE_CHECKING:
    from harness.reports.changes_text import Section

_MOST_LISTED = 20


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Compare two runs, bundles or programs; exits 1 on a regression

    It also exits 1 if either run is incomplete or mixed, or the two cannot be compared.
    """
    for name in ("old", "new"):
        parser.add_argument(
            name,
            metavar=name.upper(),
            type=Path,
            help="a --report folder or its results.jsonl; or a bundle, a .pte or a .bpte",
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

    from harness.cli.diff_programs import compare_programs, holds_program

    is_program = [holds_program(options.old), holds_program(options.new)]
    if not any(is_program):
        return _compare_runs(options)
    if not all(is_program):
        program, other = (options.old, options.new)[:: 1 if is_program[0] else -1]
        fault = "is neither" if other.exists() else "does not exist"
        raise UsageError(
            f"{program} is a program or a bundle, and {other} {fault}. "
            "Name two of those, or two runs"
        )
    growth = min(options.max_growth, options.drift if options.strict else math.inf) / 100
    preamble, sections, regressed = compare_programs(options.old, options.new, growth)
    _print(preamble, sections, options)
    return EXIT_FINDING if regressed else EXIT_GOOD


def _compare_runs(options: argparse.Namespace) -> int:
    from harness.core.revisions import revision_changes
    from harness.reports.changes import (
        ComparedRun,
        changed_conditions,
        find_changes,
        lacks_costs,
        why_incomparable,
    )
    from harness.reports.changes_text import bisect_advice, change_sections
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
    # A replay's results have their bundles' revisions, but its own packages ran them.
    replayed_with = [
        next((part.revisions for part in reader.parts if "replay" in part.options), {})
        for reader in (old_reader, new_reader)
    ]
    preamble = [
        f"{outcome} from {options.old} to {options.new}, with {counted(common, 'case')} in common",
        *changed_conditions(old, new),
        *(f"Replayed with {change}" for change in revision_changes(*replayed_with)),
        *(f"Warning: {doubt}" for doubt in doubts),
    ]
    sections = change_sections(changes)
    _print(preamble, sections, options)
    if first := next((change for change in changes if change.bisect and not change.growth), None):
        sys.stdout.writelines(bisect_advice(first, markdown=options.markdown))
    return EXIT_FINDING if regressed or doubts else EXIT_GOOD


def _print(preamble: list[str], sections: list["Section"], options: argparse.Namespace) -> None:
    from harness.reports.changes_text import as_markdown, as_text

    write = as_markdown if options.markdown else as_text
    sys.stdout.writelines(write(preamble, sections, None if options.all else _MOST_LISTED))


def _percent(text: str) -> float:
    try:
        if (percent := float(text.removesuffix("%"))) >= 0:
            return percent
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is no percentage; write one like 5 or 0.5")
