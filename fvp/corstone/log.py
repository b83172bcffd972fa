"""Reads a firmware's console. A simulator's exit status says nothing about its guest."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import IO, NamedTuple

# The start of a line. Each pattern begins with fixed text, so a long log is searched quickly.
# `[: ]` leaves out the harmless "Failed to initialize timing-adapter".
ERROR_LINE = r"\n[ \t]*E[: ]"
FATAL_LINE = r"\n[ \t]*(?:F[: ]|\[critical\])"
MISSING_KERNEL = (r"kernel '([^'\n]{1,200})' not found", r"Missing operator: \[\d+\] (\S{1,200})")

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CHUNK_BYTES = 1 << 20
# How far a quoted line reaches to either side of its sign.
_REACH = 500


class Fault(Enum):
    """The ways in which a run on a simulator can fail."""

    CONFIG_MISMATCH = auto()
    HARD_FAULT = auto()
    MISSING_OPERATOR = auto()
    MISSING_BACKEND = auto()
    POOL_EXHAUSTED = auto()
    BAD_FILES = auto()
    # The runtime reported an error.
    REFUSED = auto()
    FAILED_CHECK = auto()
    # The same two from a runtime older than the installed one, whose age may be all that is wrong.
    REFUSED_BY_OLDER_RUNTIME = auto()
    FAILED_CHECK_IN_OLDER_RUNTIME = auto()
    TIME_LIMIT = auto()
    # The simulator ended without running the firmware to its end, and nothing says why.
    INCOMPLETE = auto()
    # A valid program that the firmware has no way to run.
    BEYOND_FIRMWARE = auto()


class SimulationError(Exception):
    """A run failed. `fault` says how, and `log` is what the simulator printed."""

    def __init__(self, fault: Fault, message: str, log: str = "") -> None:
        super().__init__(message)
        self.fault = fault
        self.log = log


class Sign(NamedTuple):
    """The `patterns` by which a console shows a fault. `{name}` in `remedy` is what they catch."""

    fault: Fault
    patterns: tuple[str, ...]
    remedy: str


@dataclass(frozen=True)
class Console:
    """What one kind of firmware prints.

    Attributes:
        completion: The words with which it ends a run.
        signs: Its errors. A cause comes before the errors that follow from it.
        also_read: The patterns of whatever else is read from its log.
    """

    completion: str
    signs: tuple[Sign, ...]
    also_read: tuple[str, ...]


def diagnose(log: str, console: Console) -> SimulationError | None:
    """Say what went wrong in a run. None only if the firmware ran to its end without one error."""
    text = _plain(f"\n{log}")
    for fault, patterns, remedy in console.signs:
        matches = filter(None, (re.search(pattern, text) for pattern in patterns))
        if found := min(matches, key=re.Match.start, default=None):
            name = "".join(found.groups())
            return SimulationError(fault, f"{_line_of(found)}\n{remedy.format(name=name)}", log)
    if console.completion in text:
        return None
    message = f"The firmware never printed '{console.completion}'\n{startup_advice(log)}"
    return SimulationError(Fault.INCOMPLETE, message, log)


def notable_lines(log: IO[bytes], console: Console) -> str:
    """Pick from a long log the lines that decide its diagnosis and counters, a piece at a time."""
    signs = [pattern for sign in console.signs for pattern in sign.patterns]
    notable = (*signs, re.escape(console.completion), *console.also_read)
    lines: dict[str, str] = {}
    piece = b"\n"
    while chunk := log.read(_CHUNK_BYTES) + log.readline(_REACH):
        # The pieces overlap, so that no sign is split, even within an endless line.
        piece = piece[-_REACH:] + chunk
        text = _plain(piece.decode(errors="replace"))
        for pattern in notable:
            if pattern not in lines and (found := re.search(pattern, text)):
                lines[pattern] = _line_of(found)
    return "\n".join(dict.fromkeys(lines.values()))


def _plain(log: str) -> str:
    """Return `log` without colours, and with one kind of line end."""
    return _COLOUR.sub("", log).replace("\r", "\n")


def _line_of(found: re.Match[str]) -> str:
    text, start, end = found.string, found.start() + 1, found.end()
    before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
    after = text[end : end + _REACH].partition("\n")[0]
    return (before + text[start:end] + after).strip()


def startup_advice(log: str) -> str:
    """Give the remedy for a simulator that ended early, or else its last words."""
    if "libpython" in log:
        return "Put the simulator's own python/lib folder on LD_LIBRARY_PATH"
    if "executable stack" in log:
        return (
            "This host refuses the simulator's libraries. "
            "Clear their flag with `patchelf --clear-execstack`, or use an older distribution"
        )
    last = [line[-_REACH:] for line in log.strip().splitlines()[-3:]]
    return "\n".join(["The simulator's last words:", *last]) if last else "It printed nothing"
