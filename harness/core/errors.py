"""Errors for input that the harness refuses."""

import difflib
from collections.abc import Iterable

OUT_OF_MEMORY = (
    "There is not enough memory for this input. Free some, raise the process's limit, "
    "or use a smaller model or fewer inputs"
)


class UsageError(ValueError):
    """Input was refused. The message names the cause and the remedy, and gets no traceback."""


def choices(name: str, known: Iterable[str]) -> str:
    """Return the remedy for an unknown `name`: the closest of the `known` ones, then them all."""
    names = sorted(known)
    lowered = {choice.lower(): choice for choice in names}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    guess = f"Did you mean '{lowered[close[0]]}'? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}"
