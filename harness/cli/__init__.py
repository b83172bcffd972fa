"""The `etconform` command.

A subcommand is a function `command(parser, argv) -> exit status` in the entry point group
`etconform.commands`. The first line of its docstring is its summary. Its parser already has `-v`.
"""

import argparse
import contextlib
import inspect
import io
import itertools
import logging
import os
import sys
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points, version
from typing import Any

from harness.core.errors import OUT_OF_MEMORY, UsageError, choices
from harness.core.verbose import show_log

EXIT_GOOD, EXIT_FINDING, EXIT_REFUSED = 0, 1, 2
_EXIT_INTERRUPTED, _EXIT_PIPE_CLOSED = 130, 141
_VERBOSE, _VERBOSE_HELP = ("-v", "--verbose"), "show what the rig is doing"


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
    leading = list(itertools.takewhile(_VERBOSE.__contains__, argv))
    if argv == leading:
        print(_help(commands), file=sys.stderr)
        return EXIT_REFUSED
    name, *rest = argv[len(leading) :]
    if name in ("-h", "--help", "--version"):
        print(f"etconform {version('etconform')}" if name == "--version" else _help(commands))
        return EXIT_GOOD
    if name not in commands:
        raise UsageError(f"There is no command '{name}'. {choices(name, commands)}")
    command = _load(commands[name])
    # Another package's command may have a -v of its own.
    parser = argparse.ArgumentParser(
        f"etconform {name}", description=inspect.getdoc(command), conflict_handler="resolve"
    )
    with contextlib.ExitStack() as scope:
        parser.add_argument(
            *_VERBOSE, action=_Verbose, const=scope, nargs=0, default=False, help=_VERBOSE_HELP
        )
        status = command(parser, [*leading, *rest])
    sys.stdout.flush()
    return status


class _Verbose(argparse.Action):
    """Shows the log on stderr, from when `-v` is parsed until the stack in `const` is closed."""

    def __call__(
        self, parser: object, namespace: Any, values: object, option_string: object = None
    ) -> None:
        namespace.verbose = True
        # ExecuTorch gives the root logger a handler, which would repeat each line.
        self.const.push(show_log(logging.StreamHandler(), propagate=False))


def _load(point: EntryPoint) -> Callable[[argparse.ArgumentParser, list[str]], int]:
    try:
        command: Callable[[argparse.ArgumentParser, list[str]], int] = point.load()
    except (ImportError, AttributeError) as error:
        owner = point.dist.name if point.dist else point.module
        raise UsageError(f"'{point.name}' does not load: {error}. Reinstall {owner}") from None
    return command


def _help(commands: dict[str, EntryPoint]) -> str:
    lines = [
        "usage: etconform [-v] COMMAND [ARGUMENTS]",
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
    lines += ["", f"  {', '.join(_VERBOSE)}  {_VERBOSE_HELP}"]
    lines += ["", "Exit status: 0 for good, 1 for a finding, 2 for input that is refused."]
    return "\n".join(lines)
