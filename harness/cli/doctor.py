"""`etconform doctor`."""

import argparse
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD

if TYPE_CHECKING:
    from harness.target import Target


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Say which targets and devices are ready, and how to get the rest

    Exits 1 if a target cannot run on any device.
    """
    from harness.cache import cache_folder
    from harness.registry import load_target, target_names
    from harness.settings import Settings
    from harness.toolchain import describe_toolchain

    parser.add_argument("--lab", metavar="FILE", type=Path, help="simulators and NPU settings")
    parser.add_argument("--target", metavar="NAME", action="append", help="default: all")
    options = parser.parse_args(argv)
    lab = options.lab or Settings().lab
    targets = [load_target(name, lab) for name in options.target or target_names()]
    print(f"{describe_toolchain()}\nCache: {cache_folder()}")
    ready = [_examine(target) for target in targets]
    return EXIT_GOOD if all(ready) else EXIT_FINDING


def _examine(target: "Target") -> bool:
    settings = ", ".join(map(str, target.settings.values()))
    print(f"\n{target.name}" + (f" ({settings})" if settings else ""))
    if absent := target.missing():
        _line("compiler", "missing", absent)
    ready = []
    for device in target.devices:
        problem = device.missing() or device.self_test()
        ready.append(problem is None)
        _line(device.name, "missing" if problem else "ready", problem or device.describe())
    return absent is None and any(ready)


def _line(name: str, state: str, text: str) -> None:
    head = f"  {name:<16}{state:<9}"
    wrapped = textwrap.fill(
        text,
        100,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
    print(wrapped)
