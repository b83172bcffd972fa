"""Reads a .pte: the tables of schema/program.fbs that lie outside its methods."""

import dataclasses
from collections.abc import Mapping

from harness.programs.delegates import read_delegate
from harness.programs.flatbuffer import (
    Bytes,
    Flatbuffer,
    FlatbufferTable,
    FormatError,
    NewerFormatError,
)
from harness.programs.plans import Plan
from harness.programs.program import Delegate, Method, Program
from harness.programs.scales import with_edge_scales, with_stored_scales
from harness.programs.tensors import read_segments, segment_at

IDENTIFIER, _SCHEMA_VERSION = "ET12", 0
_EXTENDED_HEADER, _SEGMENT_BASE_POSITION = b"eh00", 24

# Fields of the table Program.
_VERSION, _PLANS, _CONSTANT_BUFFERS, _INLINE_BLOBS, _SEGMENTS = range(5)
_CONSTANT_SEGMENT, _MUTABLE_SEGMENTS, _NAMED_DATA = range(5, 8)


def read_program(data: Bytes) -> Program:
    """Read a program. Its blobs and its named data are views of `data`, not copies.

    Raises:
        FormatError: `data` is no program, or is damaged, cut short or of a newer format.
    """
    buffer = Flatbuffer(data)
    root = buffer.root(IDENTIFIER)
    if (version := root.integer(_VERSION, "I")) > _SCHEMA_VERSION:
        raise NewerFormatError(f"its schema version is {version}, where {_SCHEMA_VERSION} is known")
    base = buffer.integer("Q", _SEGMENT_BASE_POSITION) if data[8:12] == _EXTENDED_HEADER else 0
    segments = read_segments(buffer, root, _SEGMENTS, base)
    named = {entry.text(0): entry.integer(1, "I") for entry in root.tables(_NAMED_DATA)}
    named_data = {key: segment_at(segments, index) for key, index in named.items()}
    inline = [blob.view(0) for blob in root.tables(_INLINE_BLOBS)]
    delegates = _Delegates(inline, segments, named_data, len(data))
    methods = {}
    for table in root.tables(_PLANS):
        plan = Plan(table, delegates.read)
        methods[plan.name] = with_edge_scales(plan.method(), plan)
    return Program(
        with_stored_scales(methods),
        _tensor_bytes(root, segments),
        delegates.total_bytes,
        named_data,
        sum(len(segments[index]) for index in set(named.values())),
    )


def read_methods(data: Bytes) -> Mapping[str, Method]:
    """Read a program's methods, by name. Raises FormatError as `read_program` does."""
    return read_program(data).methods


class _Delegates:
    """Reads each blob once, however many delegates share it."""

    def __init__(
        self,
        inline: list[memoryview],
        segments: list[memoryview],
        named_data: Mapping[str, Bytes],
        file_bytes: int,
    ) -> None:
        self._inline, self._segments, self._named_data = inline, segments, named_data
        self._file_bytes = file_bytes
        self._known: dict[tuple[int, int], Delegate] = {}
        self.total_bytes = 0

    def read(self, table: FlatbufferTable) -> Delegate:
        backend, reference = table.text(0), table.table(1)
        specs = {spec.text(0): bytes(spec.integers(1, "B")) for spec in table.tables(2)}
        in_segment, index = key = reference.integer(0, "B"), reference.integer(1, "I")
        if key not in self._known:
            blob = segment_at(self._segments if in_segment else self._inline, index)
            self.total_bytes += len(blob)
            if self.total_bytes > self._file_bytes:
                raise FormatError("its delegates overlap")
            self._known[key] = read_delegate(Delegate(backend, blob, specs), self._named_data)
        known = self._known[key]
        if (known.backend, known.compile_specs) == (backend, specs):
            return known
        return dataclasses.replace(known, backend=backend, compile_specs=specs)


def _tensor_bytes(root: FlatbufferTable, segments: list[memoryview]) -> int:
    tables = [*root.tables(_MUTABLE_SEGMENTS)]
    if root.has(_CONSTANT_SEGMENT):
        tables.append(root.table(_CONSTANT_SEGMENT))
    # Each list of offsets starts with an entry that stands for no data.
    indices = {table.integer(0, "I") for table in tables if len(table.integers(1, "Q")) > 1}
    inline = sum(len(buffer.view(0)) for buffer in root.tables(_CONSTANT_BUFFERS))
    return inline + sum(len(segment_at(segments, index)) for index in indices)
