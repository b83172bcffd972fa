"""Says when a run took place and which cases it selected, for the head of its reports."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC

from harness.reports.run_file import RunPart
from harness.reports.text import counted, printable, some_of

# With any of these, a run leaves out cases that its tier has.
_LIMITING = ("-k", "-m", "--deselect", "--ignore", "--ignore-glob", "--device")
_MOST_NAMED_TARGETS = 4


def circumstances(parts: Sequence[RunPart]) -> list[str]:
    """Return a sentence for when the runs were, and one for each different selection."""
    if not parts:
        return []
    selections = dict.fromkeys(" ".join(_selection(part.options)) for part in parts)
    return [_when(parts), *(printable(text) for text in selections if text)]


def _when(parts: Sequence[RunPart]) -> str:
    starts = [part.started for part in parts if part.started]
    if len(starts) < len(parts):
        return "Part of the run recorded no date." if starts else "The run recorded no date."
    start = min(starts).astimezone(UTC)
    ends = [part.ended for part in parts if part.ended]
    if len(ends) < len(parts):
        return f"The run began on {start:%Y-%m-%d at %H:%M} UTC."
    end = max(ends).astimezone(UTC)
    until = f"{end:%H:%M}" if end.date() == start.date() else f"{end:%Y-%m-%d %H:%M}"
    return f"The run went from {start:%Y-%m-%d %H:%M} to {until} UTC."


def _selection(options: Mapping[str, object]) -> Iterator[str]:
    if bundles := _words(options.get("replay")):
        yield f"Replayed: {some_of(bundles)}."
    if tests := _words(options.get("tests")):
        yield f"Tests: {some_of(tests)}."
    if tier := options.get("--tier"):
        yield f"Tier: {tier}."
    if targets := _words(options.get("--target")):
        is_short = len(targets) <= _MOST_NAMED_TARGETS
        yield (
            f"Targets: {', '.join(targets)}." if is_short else f"{counted(len(targets), 'target')}."
        )
    limits = [shlex.join([name, word]) for name in _LIMITING for word in _words(options.get(name))]
    if limits:
        yield f"Limited by {some_of(limits)}."


def _words(option: object) -> list[str]:
    """Return an option's values, whether it has none, one or a list."""
    return [str(word) for word in (option if isinstance(option, list) else [option]) if word]
