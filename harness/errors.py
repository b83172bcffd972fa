"""Errors for input that the harness refuses."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The message names the cause and the remedy, and is shown without a traceback."""


def choices(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    guess = f"Did you mean '{close[0]}'? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}"
