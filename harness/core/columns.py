"""Prints labelled lines in two columns, for the commands that describe one thing."""

import textwrap
from collections.abc import Iterable

_LABEL_WIDTH, _WIDTH = 17, 100


def print_labelled(label: str, lines: Iterable[str]) -> None:
    """Print `lines` to the right of `label`, wrapped at spaces. With no lines, print nothing."""
    for number, line in enumerate(lines):
        head = f"  {label if number == 0 else '':<{_LABEL_WIDTH}}"
        wrapped = textwrap.fill(
            printable(line),
            _WIDTH,
            initial_indent=head,
            subsequent_indent=" " * (len(head) + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(wrapped, flush=True)


def printable(text: str) -> str:
    """Escape the control characters in `text`, which a terminal would otherwise obey."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def counted(count: int, noun: str) -> str:
    """Write `count` with `noun`, which takes an s in the plural."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
