"""The changes between two runs, for a terminal or a CI job's page."""

from collections.abc import Iterator, Sequence

from harness.reports.changes import Change, Kind
from harness.reports.text import markdown_table, markdown_text, printable


def as_text(preamble: Sequence[str], changes: Sequence[Change], most: int | None) -> Iterator[str]:
    """Yield plain text: the `preamble`, then the `most` first changes of each kind, or all."""
    yield from (f"{printable(line)}\n" for line in preamble)
    for title, shown, further in _sections(changes, most):
        yield f"\n{title}\n"
        for change in shown:
            yield f"  {printable(change.name)}\n      {printable(change.detail)}\n"
        if further:
            yield f"  {further}\n"


def as_markdown(
    preamble: Sequence[str], changes: Sequence[Change], most: int | None
) -> Iterator[str]:
    """Yield what `as_text` does, as Markdown under the preamble's first line."""
    yield f"## {markdown_text(preamble[0])}\n\n"
    yield from (f"{markdown_text(line)}\n\n" for line in preamble[1:])
    for title, shown, further in _sections(changes, most):
        yield f"### {title}\n\n"
        yield markdown_table(["Case", "Change"], [[row.name, row.detail] for row in shown])
        if further:
            yield f"{further}\n\n"


def _sections(
    changes: Sequence[Change], most: int | None
) -> Iterator[tuple[str, list[Change], str]]:
    for kind in Kind:
        own = [change for change in changes if change.kind is kind]
        left_out = len(own) - len(own[:most])
        further = f"and {left_out:,} more, which --all lists" if left_out else ""
        if own:
            yield f"{kind.value} ({len(own):,})", own[:most], further
