"""Errors for input that the harness refuses."""

import difflib
from collections.abc import Iterable

OUT_OF_MEMORY = (
    "There is not enough memory for this input. Free some, raise the process's limit, "
    "or use a smaller model or fewer inputs"
)


class UsageError(ValueError):
    """The message names the cause and the remedy, and is shown without a traceback."""


def choices(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    names = sorted(known)
    lowered = {choice.lower(): choice for choice in names}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    guess = f"Did you mean '{lowered[close[0]]}'? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}"
