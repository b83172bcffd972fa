"""Reads FlatBuffers that nobody has vouched for.

The `flatbuffers` package checks no offset, and follows a negative one to the buffer's end.
A field is named by its number: its position in the schema's table, where a union counts twice.
"""

import struct
from collections.abc import Iterator

# Offsets may all point at one long vector, so a small file could ask for endless work.
_MAX_ITEMS_PER_BYTE, _MAX_ITEMS = 4, 10_000_000

Bytes = bytes | memoryview


class FormatError(Exception):
    """The bytes are not what the schema describes."""


class CutShortError(FormatError):
    """The bytes end before something that they refer to."""


class NewerFormatError(FormatError):
    """The bytes follow a later version of the schema."""


class Flatbuffer:
    """A buffer whose every read is checked against its bounds."""

    def __init__(self, data: Bytes) -> None:
        self._data = memoryview(data)
        self._items_left = min(_MAX_ITEMS_PER_BYTE * len(data), _MAX_ITEMS)

    def root(self, identifier: str) -> "FlatbufferTable":
        """Return the outermost table, if the buffer has `identifier`: two letters and a version."""
        found = bytes(self._data[4:8]).decode("latin-1")
        if found != identifier:
            if found[:2] != identifier[:2] or not found[2:].isdecimal():
                raise FormatError(f"it lacks the identifier {identifier}")
            error = NewerFormatError if found > identifier else FormatError
            raise error(f"its format is {found}, where {identifier} can be read")
        return FlatbufferTable(self, self.follow(0))

    def integers(self, code: str, position: int, count: int) -> tuple[int, ...]:
        """Read `count` little-endian integers of the `struct` type `code`."""
        self.require(position, count * struct.calcsize(f"<{code}"))
        self._items_left -= count
        if self._items_left < 0:
            raise FormatError("it refers to more items than a file of its size can hold")
        return struct.unpack_from(f"<{count}{code}", self._data, position)

    def integer(self, code: str, position: int) -> int:
        """Read one little-endian integer of the `struct` type `code`."""
        return self.integers(code, position, 1)[0]

    def view(self, position: int, size: int) -> memoryview:
        """Return `size` bytes at `position`, without copying them."""
        self.require(position, size)
        return self._data[position : position + size]

    def follow(self, position: int) -> int:
        """Return where the offset that is stored at `position` points."""
        return position + self.integer("I", position)

    def require(self, position: int, size: int) -> None:
        """Raise FormatError unless `size` bytes at `position` lie within the buffer."""
        if not 0 <= position <= len(self._data) - size:
            raise CutShortError(f"it refers to data beyond its {len(self._data):,} bytes")


class FlatbufferTable:
    """One table. An absent integer reads as 0, and an absent vector or string as empty."""

    def __init__(self, buffer: Flatbuffer, position: int) -> None:
        self._buffer = buffer
        self._position = position
        self._vtable = position - buffer.integer("i", position)
        self._vtable_size = buffer.integer("H", self._vtable)

    def integer(self, field: int, code: str) -> int:
        """Read an integer field of the `struct` type `code`."""
        position = self._find(field)
        return 0 if position is None else self._buffer.integer(code, position)

    def integers(self, field: int, code: str) -> tuple[int, ...]:
        """Read a vector of integers of the `struct` type `code`."""
        return self._buffer.integers(code, *self._vector(field, struct.calcsize(f"<{code}")))

    def real(self, field: int, code: str) -> float:
        """Read a floating-point field of the `struct` type `code`."""
        return float(self.integer(field, code))

    def text(self, field: int) -> str:
        """Read a string."""
        return bytes(self.integers(field, "B")).decode(errors="replace")

    def view(self, field: int) -> memoryview:
        """Return a vector of bytes, without copying it."""
        return self._buffer.view(*self._vector(field, 1))

    def count(self, field: int) -> int:
        """Return the length of a vector of tables."""
        return self._vector(field, 4)[1]

    def has(self, field: int) -> bool:
        """Say whether a field is present."""
        return self._find(field) is not None

    def table(self, field: int) -> "FlatbufferTable":
        """Read a table that must be present."""
        if (position := self._find(field)) is None:
            raise FormatError("it lacks a required table")
        return FlatbufferTable(self._buffer, self._buffer.follow(position))

    def tables(self, field: int) -> Iterator["FlatbufferTable"]:
        """Read a vector of tables."""
        for index in range(self.count(field)):
            yield self.table_at(field, index)

    def table_at(self, field: int, index: int) -> "FlatbufferTable":
        """Read one element of a vector of tables."""
        start, count = self._vector(field, 4)
        if not 0 <= index < count:
            raise FormatError(f"it refers to item {index} of a list of {count}")
        return FlatbufferTable(self._buffer, self._buffer.follow(start + 4 * index))

    def _find(self, field: int) -> int | None:
        entry = 4 + 2 * field
        if entry >= self._vtable_size:
            return None
        offset = self._buffer.integer("H", self._vtable + entry)
        return self._position + offset if offset else None

    def _vector(self, field: int, item_size: int) -> tuple[int, int]:
        """Return the position of a vector's first element, and its length."""
        if (position := self._find(field)) is None:
            return 0, 0
        start = self._buffer.follow(position)
        count = self._buffer.integer("I", start)
        self._buffer.require(start + 4, count * item_size)
        return start + 4, count
