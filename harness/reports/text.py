"""Makes whatever a device logged fit to be shown."""

import re
from collections.abc import Iterable

MOST_CHARACTERS = 8000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# What XML 1.0 forbids or discourages, and what would turn the text around it backwards.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def printable(text: str) -> str:
    """Return `text` without colours, with control characters escaped, and cut if very long."""
    if len(text) <= MOST_CHARACTERS and text.isprintable():
        return text
    if len(text) > MOST_CHARACTERS:
        half, cut = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
        text = f"{text[:half]}\n[{cut:,} more characters are in results.jsonl]\n{text[-half:]}"
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def first_line(text: str, most: int = 160) -> str:
    """Return the first line of `text`, printable and cut to `most` characters."""
    line = printable(text.strip().partition("\n")[0])
    return line if len(line) <= most else f"{line[: most - 1]}…"


def markdown_text(text: str) -> str:
    """Put `text` on one line, and escape whatever would make markup, a link or a mention."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))


def markdown_table(heads: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table of `rows` under `heads`, with every cell escaped."""
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines) + "\n"


def some_of(names: Iterable[str], most: int = 5) -> str:
    """List the first `most` of `names`, and say how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 case` or `1,200 cases`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded(figure: float) -> str:
    """Return a figure to three digits, or as a whole number if it has more."""
    return f"{figure:,.0f}" if 100 <= abs(figure) < 1e15 else f"{figure:.3g}"
