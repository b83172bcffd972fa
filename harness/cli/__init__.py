"""The `etconform` command.

A subcommand is a function `command(parser, argv) -> exit status` in the entry point group
`etconform.commands`. The first line of its docstring is its summary.
"""

import argparse
import inspect
import io
import os
import sys
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points, version

from harness.core.errors import OUT_OF_MEMORY, UsageError, choices

EXIT_GOOD, EXIT_FINDING, EXIT_REFUSED = 0, 1, 2
_EXIT_INTERRUPTED, _EXIT_PIPE_CLOSED = 130, 141


def main(argv: list[str] | None = None) -> int:
    """Run the subcommand that `argv` names, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What a device logged may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_PIPE_CLOSED
    except (UsageError, OSError) as error:
        print(f"etconform: {error}", file=sys.stderr)
        return EXIT_REFUSED
    except MemoryError:
        print(f"etconform: {OUT_OF_MEMORY}", file=sys.stderr)
        return EXIT_REFUSED
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def _dispatch(argv: list[str]) -> int:
    commands = {point.name: point for point in entry_points(group="etconform.commands")}
    if not argv:
        print(_help(commands), file=sys.stderr)
        return EXIT_REFUSED
    name, *rest = argv
    if name in ("-h", "--help", "--version"):
        print(f"etconform {version('etconform')}" if name == "--version" else _help(commands))
        return EXIT_GOOD
    if name not in commands:
        raise UsageError(f"There is no command '{name}'. {choices(name, commands)}")
    command = _load(commands[name])
    parser = argparse.ArgumentParser(prog=f"etconform {name}", description=inspect.getdoc(command))
    status = command(parser, rest)
    sys.stdout.flush()
    return status


def _load(point: EntryPoint) -> Callable[[argparse.ArgumentParser, list[str]], int]:
    try:
        command: Callable[[argparse.ArgumentParser, list[str]], int] = point.load()
    except (ImportError, AttributeError) as error:
        owner = point.dist.name if point.dist else point.module
        raise UsageError(f"'{point.name}' does not load: {error}. Reinstall {owner}") from None
    return command


def _help(commands: dict[str, EntryPoint]) -> str:
    lines = [
        "usage: etconform COMMAND [ARGUMENTS]",
        "",
        "Checks that an ExecuTorch toolchain, on a device, computes what PyTorch computes.",
        "",
    ]
    for name, point in sorted(commands.items()):
        try:
            summary = (inspect.getdoc(_load(point)) or "").partition("\n")[0]
        except UsageError as error:
            summary = str(error)
        lines.append(f"  {name:<{max(map(len, commands))}}  {summary}")
    lines += ["", "Exit status: 0 for good, 1 for a finding, 2 for input that is refused."]
    return "\n".join(lines)
