"""The changes between two runs or two programs, for a terminal or a CI job's page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.core import columns
from harness.reports.changes import Change, Kind
from harness.reports.text import markdown_table, markdown_text, printable


class Section(NamedTuple):
    """A heading, and a table whose rows each start with the name of what changed."""

    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


def change_sections(changes: Sequence[Change]) -> list[Section]:
    """Group the changes between two runs by their kind."""
    return [
        Section(kind.value, ("Case", "Change", "Cause"), rows)
        for kind in Kind
        if (rows := [(own.name, own.detail, own.cause) for own in changes if own.kind is kind])
    ]


def as_text(
    preamble: Sequence[str], sections: Sequence[Section], most: int | None
) -> Iterator[str]:
    """Yield plain text: the `preamble`, then the `most` first rows of each section, or all."""
    yield from (f"{printable(line)}\n" for line in preamble)
    for section in sections:
        yield f"\n{section.title} ({len(section.rows):,})\n"
        for name, *details in section.rows[:most]:
            yield f"  {printable(name)}\n"
            yield from (f"      {printable(detail)}\n" for detail in details if detail)
        if further := _further(section, most):
            yield f"  {further}\n"


def as_markdown(
    preamble: Sequence[str], sections: Sequence[Section], most: int | None
) -> Iterator[str]:
    """Yield what `as_text` does, as Markdown under the preamble's first line."""
    yield f"## {markdown_text(preamble[0])}\n\n"
    yield from (f"{markdown_text(line)}\n\n" for line in preamble[1:])
    for section in sections:
        yield f"### {section.title} ({len(section.rows):,})\n\n"
        yield markdown_table(list(section.heads), list(map(list, section.rows[:most])))
        if further := _further(section, most):
            yield f"{further}\n\n"


def bisect_advice(change: Change, *, markdown: bool) -> Iterator[str]:
    """Yield the commands that bisect `change`, indented, which also makes them Markdown code."""
    name = markdown_text(change.name) if markdown else printable(change.name)
    yield f"\nTo find the commit that broke {name}, go to where the new run was started.\n"
    yield "Put in the path of the package's editable checkout, and run its two commands:\n\n"
    yield from (f"    {columns.printable(command)}\n" for command in change.bisect)


def _further(section: Section, most: int | None) -> str:
    left_out = len(section.rows) - len(section.rows[:most])
    return f"and {left_out:,} more, which --all lists" if left_out else ""
