"""Reads a .ptd, which holds weights by name, and checks such files against a program's needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from harness.core.values import Spec
from harness.programs.flatbuffer import Bytes, Flatbuffer, FormatError, NewerFormatError
from harness.programs.program import Program
from harness.programs.tensors import read_segments, read_spec, segment_at

IDENTIFIER, _SCHEMA_VERSION = "FT01", 0
_HEADER, _SEGMENT_BASE_POSITION = b"FH01", 32
_MOST_NAMED = 3


@dataclass(frozen=True)
class NamedEntry:
    """One entry of a .ptd. `spec` is None for bytes that only a delegate understands."""

    data: Bytes = field(repr=False)
    spec: Spec | None


def read_data_file(data: Bytes) -> dict[str, NamedEntry]:
    """Read a .ptd's entries, by name. They are views of `data`, not copies.

    Raises:
        FormatError: `data` is no .ptd, or is damaged, cut short or of a newer format.
    """
    buffer = Flatbuffer(data)
    root = buffer.root(IDENTIFIER)
    if data[8:12] != _HEADER:
        raise FormatError(f"it lacks the header {_HEADER.decode()}")
    if (version := root.integer(0, "I")) > _SCHEMA_VERSION:
        raise NewerFormatError(f"its schema version is {version}, where {_SCHEMA_VERSION} is known")
    segments = read_segments(buffer, root, 1, buffer.integer("Q", _SEGMENT_BASE_POSITION))
    return {
        entry.text(0): NamedEntry(
            segment_at(segments, entry.integer(1, "I")),
            read_spec(entry.table(2), 1, 2) if entry.has(2) else None,
        )
        for entry in root.tables(2)
    }


def data_problems(program: Program, files: Mapping[str, Mapping[str, NamedEntry]]) -> Iterator[str]:
    """Yield each reason why `files` do not supply what `program` needs.

    Args:
        program: It states the names, and the specs of the tensors that its kernels load.
        files: The entries of each .ptd, under the name that messages give the file.
    """
    needed, missing = program.needed_data, []
    for key, wanted in needed.items():
        holders = [name for name, entries in files.items() if key in entries]
        if not holders:
            missing.append(key)
        elif len(holders) > 1:
            yield f"'{key}' is in both {holders[0]} and {holders[1]}"
        elif wanted is not None:
            entry = files[holders[0]][key]
            if entry.spec != wanted:
                held = "no tensor" if entry.spec is None else _with_order(entry.spec, wanted)
                yield (
                    f"'{key}' is {held} in {holders[0]}, where the program needs "
                    f"{_with_order(wanted, entry.spec or wanted)}"
                )
            elif len(entry.data) < wanted.nbytes:
                yield f"'{key}' has {len(entry.data)} bytes in {holders[0]}, not {wanted.nbytes}"
    if missing:
        names = ", ".join(f"'{key}'" for key in missing[:_MOST_NAMED])
        more = f" and {len(missing) - _MOST_NAMED} more" * (len(missing) > _MOST_NAMED)
        yield f"nothing supplies {names}{more}"


def _with_order(spec: Spec, other: Spec) -> str:
    return f"{spec} in the dim order {spec.dim_order}" if str(spec) == str(other) else str(spec)
