"""`etconform verify FILE.zip`."""

import argparse
from pathlib import Path

from harness.cli import EXIT_FINDING, EXIT_GOOD


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Check a certification package, offline

    Judges the raw outputs again, and demands exactly one final result for each listed case.
    Each pass is also held to its program. A package past a size limit is refused.
    """
    parser.add_argument("package", metavar="FILE.zip", type=Path)
    parser.add_argument(
        "--require-device",
        metavar="NAME",
        action="append",
        default=[],
        help="fail if a program ran on anything else; a device such as fvp, or a kind such as "
        "hardware; repeatable",
    )
    parser.add_argument(
        "--allowed-signers",
        metavar="FILE",
        type=Path,
        help="fail unless a key in this file, in ssh-keygen's format, signed the package",
    )
    parser.add_argument(
        "--require-profile",
        metavar="NAME",
        help="fail unless the package is of this profile, with no case declared unsupported",
    )
    options = parser.parse_args(argv)
    from harness.certification.findings import lines
    from harness.certification.verification import verify

    found = verify(
        options.package,
        devices=options.require_device,
        allowed_signers=options.allowed_signers,
        profile=options.require_profile,
    )
    print("\n".join(lines(found)))
    return EXIT_FINDING if found.problems else EXIT_GOOD
