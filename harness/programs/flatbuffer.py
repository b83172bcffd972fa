"""Reads FlatBuffers that nobody has vouched for.

The `flatbuffers` package checks no offset, and follows a negative one to the buffer's end.
A field is named by its number: its position in the schema's table, where a union counts twice.
"""

import struct
from collections.abc import Iterator

# Offsets may all point at one long vector, so a small file could ask for endless work.
_MAX_ITEMS_PER_BYTE, _MAX_ITEMS = 4, 10_000_000


class FormatError(Exception):
    """The bytes are not what the schema describes."""


class Flatbuffer:
    """A buffer whose every read is checked against its bounds."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._items_left = min(_MAX_ITEMS_PER_BYTE * len(data), _MAX_ITEMS)

    def root(self) -> "FlatbufferTable":
        """Return the outermost table."""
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

    def follow(self, position: int) -> int:
        """Return where the offset that is stored at `position` points."""
        return position + self.integer("I", position)

    def require(self, position: int, size: int) -> None:
        """Raise FormatError unless `size` bytes at `position` lie within the buffer."""
        if not 0 <= position <= len(self._data) - size:
            raise FormatError("it refers to data beyond its end")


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

    def text(self, field: int) -> str:
        """Read a string."""
        return bytes(self.integers(field, "B")).decode(errors="replace")

    def byte_count(self, field: int) -> int:
        """Return the length of a vector of bytes, without reading it."""
        return self._vector(field, 1)[1]

    def table(self, field: int) -> "FlatbufferTable":
        """Read a table that must be present."""
        if (position := self._find(field)) is None:
            raise FormatError("it lacks a required table")
        return FlatbufferTable(self._buffer, self._buffer.follow(position))

    def tables(self, field: int) -> Iterator["FlatbufferTable"]:
        """Read a vector of tables."""
        for index in range(self._vector(field, 4)[1]):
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
