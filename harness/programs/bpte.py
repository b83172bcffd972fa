"""Reads a .bpte, which bundles a program with test cases for its methods."""

from dataclasses import dataclass, field

from harness.core.values import NO_DATA, Value, Values
from harness.programs.flatbuffer import (
    Bytes,
    Flatbuffer,
    FlatbufferTable,
    FormatError,
    NewerFormatError,
)
from harness.programs.tensors import read_number, read_spec

IDENTIFIER, _SCHEMA_VERSION = "BP08", 2
# Members of the union ValueUnion.
_TENSOR, _NUMBER_DTYPES = 1, {2: "int64", 3: "bool", 4: "float64"}


@dataclass(frozen=True)
class BundledCase:
    """The inputs of one call of `method`, and its expected outputs, of which there may be none."""

    method: str
    inputs: Values
    expected: Values


@dataclass(frozen=True)
class BundledProgram:
    """The bytes of a .pte, and the cases that came with it, in the file's order."""

    program: Bytes = field(repr=False)
    cases: tuple[BundledCase, ...]


def read_bundled_program(data: Bytes) -> BundledProgram:
    """Read a .bpte. Raises FormatError if it is none, or is damaged or of a newer format."""
    root = Flatbuffer(data).root(IDENTIFIER)
    if (version := root.integer(0, "I")) > _SCHEMA_VERSION:
        raise NewerFormatError(f"its schema version is {version}, where {_SCHEMA_VERSION} is known")
    bytes_left = len(data)

    def read(table: FlatbufferTable) -> Value:
        nonlocal bytes_left
        value = _value(table)
        if (bytes_left := bytes_left - len(value.data)) < 0:
            raise FormatError("the tensors of its cases overlap")
        return value

    cases = [
        BundledCase(suite.text(0), *(tuple(map(read, case.tables(side))) for side in (0, 1)))
        for suite in root.tables(1)
        for case in suite.tables(1)
    ]
    return BundledProgram(root.view(2), tuple(cases))


def _value(table: FlatbufferTable) -> Value:
    kind = table.integer(0, "B")
    if kind in _NUMBER_DTYPES:
        return read_number(table.table(1), _NUMBER_DTYPES[kind])
    if kind != _TENSOR:
        return NO_DATA
    spec, data = read_spec(table.table(1), 1, 3), table.table(1).view(2)
    # ExecuTorch stores a tensor's whole storage, so a slice of a larger one cannot be found in it.
    if len(data) != spec.nbytes:
        raise FormatError(
            f"a tensor of one of its cases, {spec}, has {len(data):,} bytes and not "
            f"{spec.nbytes:,}. That happens to a slice that was bundled without `.clone()`"
        )
    return Value(spec, bytes(data))
