"""`etconform watch ARGS`: pytest, again on each save."""

import argparse
from typing import NoReturn


def command(parser: argparse.ArgumentParser, argv: list[str]) -> NoReturn:
    """Run pytest again on each save, failures first; takes pytest's arguments"""
    parser.add_argument("ARGS", nargs="*", help="pytest's arguments, such as -k u85")
    # All other arguments are pytest's, even -v.
    parser.parse_args([word for word in argv if word in ("-h", "--help")])

    from harness.watching.loop import watch

    watch(argv)
