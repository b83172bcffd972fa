"""Reads the symbols of 32-bit firmware. pyelftools takes seconds over Arm's 33,000."""

import functools
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_LITTLE_ENDIAN_32 = b"\x7fELF\x01\x01"
# The section table's offset and length; a section's type, offset, size and link; and a symbol.
_HEADER = struct.Struct("<32xI12xH")
_SECTION = struct.Struct("<4xI8xIII12x")
_SYMBOL = struct.Struct("<IIIB3x")
_SYMBOL_TABLE, _FUNCTION = 2, 2


class Symbol(NamedTuple):
    """Where a function or a variable lies. A function's address is without its Thumb bit."""

    address: int
    size: int


def read_symbols(path: Path) -> Mapping[str, Symbol]:
    """Return the symbols of the ELF file at `path` that have a size. Any other file has none."""
    return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _read(path: Path, modified: int) -> Mapping[str, Symbol]:
    with path.open("rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(min(size, path.stat().st_size))

        if read(0, len(_LITTLE_ENDIAN_32)) != _LITTLE_ENDIAN_32:
            return {}
        try:
            table, count = _HEADER.unpack(read(0, _HEADER.size))
            sections = list(_SECTION.iter_unpack(read(table, count * _SECTION.size)))
            _, offset, size, link = next(row for row in sections if row[0] == _SYMBOL_TABLE)
            names = read(*sections[link][1:3]).decode("latin-1")
            return {
                names[name : names.index("\0", name)]: Symbol(
                    address & ~1 if kind & 0xF == _FUNCTION else address, length
                )
                for name, address, length, kind in _SYMBOL.iter_unpack(read(offset, size))
                if length
            }
        except (struct.error, StopIteration, IndexError, ValueError):
            return {}
