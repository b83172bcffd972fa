"""`etconform run ARGS`: pytest on the installed suites."""

import argparse

from harness.cli import EXIT_REFUSED


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Run the suites; takes pytest's arguments, such as -k u85"""
    from pytest import ExitCode

    from harness.plugin.installed_suites import run_pytest

    status = run_pytest(argv)
    return EXIT_REFUSED if status == ExitCode.USAGE_ERROR else status
