"""`etconform explore --target T --minutes N`."""

import argparse

from harness.cli import EXIT_FINDING, EXIT_GOOD, finding
from harness.finding.late_import import import_with_torch


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Generate cases for a while, and group the failures by cause

    Exits 1 if there is a cause that the suites do not expect. Ctrl-C ends it early, with a summary.
    """
    parser.add_argument("--target", metavar="NAME", required=True)
    finding.add_search_options(parser, minutes=5)
    parser.add_argument("--cases", metavar="N", type=finding.count, help="stop after this many")
    parser.add_argument("--no-expectations", action="store_true", help="report known defects too")
    finding.add_run_options(parser)
    options = parser.parse_args(argv)
    (setup,) = finding.setups_for([options.target], options)
    good = import_with_torch("explore").explore(
        setup, options.minutes, options.cases, options.out, not options.no_expectations
    )
    return EXIT_GOOD if good else EXIT_FINDING
