"""`etconform check MODEL --target T`."""

import argparse

from harness.cli import EXIT_FINDING, EXIT_GOOD, finding


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Test your own model on one or more targets

    Exits 1 unless every target passes.
    """
    parser.add_argument("model", metavar="MODEL", help="FILE.py:FACTORY, or a .pt2")
    parser.add_argument(
        "--target", metavar="NAME", action="append", required=True, help="repeatable"
    )
    finding.add_model_options(parser)
    parser.add_argument(
        "--no-locate", action="store_true", help="do not look for a mismatch's first operator"
    )
    finding.add_run_options(parser)
    options = parser.parse_args(argv)
    setups = finding.setups_for(options.target, options)
    model = finding.load_model(options)
    good = finding.load("check").check(model, setups, not options.no_locate)
    return EXIT_GOOD if good else EXIT_FINDING
