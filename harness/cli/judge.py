"""`etconform judge BUNDLE OUTPUTS`."""

import argparse
from pathlib import Path

from harness.cli import EXIT_FINDING, EXIT_GOOD


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Judge a folder of outputs against a bundle"""
    from harness.core.verdicts import Verdict
    from harness.judging.bundle_files import load_bundle, load_outputs
    from harness.judging.judge import judge

    parser.add_argument("bundle", metavar="BUNDLE", type=Path, help="a folder with bundle.json")
    parser.add_argument(
        "outputs", metavar="OUTPUTS", type=Path, help="raw tensors as SET/N.bin, like expected/"
    )
    options = parser.parse_args(argv)
    bundle = load_bundle(options.bundle)
    judgement = judge(bundle, load_outputs(bundle, options.outputs))
    if judgement.verdict is Verdict.PASS and bundle.delegation_problem is not None:
        print(f"{Verdict.NOT_DELEGATED}: {bundle.delegation_problem}\n{judgement.message}")
        return EXIT_FINDING
    print(f"{judgement.verdict}: {judgement.message}")
    return EXIT_GOOD if judgement.verdict is Verdict.PASS else EXIT_FINDING
