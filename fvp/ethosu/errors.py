"""The emulator's errors."""

from typing import Self


class EmulatorError(Exception):
    """The emulator could not run a program to its end."""

    # Of the command at fault, in bytes from the first. None if no one command is.
    offset: int | None = None

    def at(self, offset: int, command: str) -> Self:
        """Return this error, naming `command` and its byte `offset` from the first command."""
        error = type(self)(f"offset {offset:#06x}, {command}: {self}")
        error.offset = offset
        return error


class StreamError(EmulatorError):
    """The command stream or the blob around it is faulty."""


class NotModelledError(EmulatorError):
    """The hardware may accept this, but it is beyond the emulator or its size limits."""
