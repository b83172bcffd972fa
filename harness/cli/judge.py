"""`etconform judge BUNDLE OUTPUTS`."""

import argparse
from pathlib import Path

from harness.cli import EXIT_FINDING, EXIT_GOOD


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Judge a folder of outputs against a bundle"""
    from harness.core.verdicts import Verdict
    from harness.judging.bundle_files import load_bundle, load_outputs
    from harness.running.engine import judge_outputs

    parser.add_argument("bundle", metavar="BUNDLE", type=Path, help="a folder with bundle.json")
    parser.add_argument(
        "outputs", metavar="OUTPUTS", type=Path, help="raw tensors as SET/N.bin, like expected/"
    )
    options = parser.parse_args(argv)
    bundle = load_bundle(options.bundle)
    outcome = judge_outputs(bundle, load_outputs(bundle, options.outputs))
    print(f"{outcome.verdict}: {outcome.message}")
    return EXIT_GOOD if outcome.verdict is Verdict.PASS else EXIT_FINDING
