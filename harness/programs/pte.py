"""Reads what a .pte says of itself: its methods, their inputs and outputs, and what they call.

The field numbers follow ExecuTorch's schema/program.fbs, which only ever appends to a table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.values import DTYPE_NAMES, NO_DATA, Spec
from harness.programs.flatbuffer import Flatbuffer, FlatbufferTable, FormatError

_IDENTIFIER, _EXTENDED_HEADER = b"ET12", b"eh00"
_SEGMENT_BASE_POSITION = 24

# Fields of the tables Program, ExecutionPlan, Chain and Tensor.
_PLANS, _INLINE_DELEGATE_DATA, _SEGMENTS = 1, 3, 4
_NAME, _VALUES, _INPUTS, _OUTPUTS, _CHAINS, _OPERATORS, _DELEGATES = 0, 2, 3, 4, 5, 6, 7
_INSTRUCTIONS = 2
_SCALAR_TYPE, _SIZES, _DIM_ORDER, _DYNAMISM = 0, 2, 3, 8
# Members of the unions KernelTypes and InstructionArguments.
_SCALAR_DTYPES, _TENSOR = {2: "int64", 3: "bool", 4: "float64"}, 5
_KERNEL_CALL, _DELEGATE_CALL = 1, 2


@dataclass(frozen=True)
class MethodValue:
    """An input or output of a method. The shape of a `dynamic` one is an upper bound."""

    spec: Spec
    dynamic: bool = False

    def admits(self, spec: Spec) -> bool:
        """Return whether a value with `spec` fits here, in whichever order it is stored."""
        own = self.spec
        if (own.kind, own.dtype, len(own.shape)) != (spec.kind, spec.dtype, len(spec.shape)):
            return False
        if not self.dynamic:
            return own.shape == spec.shape
        return all(size <= bound for size, bound in zip(spec.shape, own.shape, strict=True))


@dataclass(frozen=True)
class DelegateInstruction:
    """A call to a back end, such as `XnnpackBackend`, with the size of what it was compiled to."""

    backend: str
    blob_bytes: int


@dataclass(frozen=True)
class Method:
    """One entry point of a program."""

    inputs: tuple[MethodValue, ...]
    outputs: tuple[MethodValue, ...]
    # The kernels that it calls on the CPU, without their overloads, as in `aten::add`.
    kernels: frozenset[str]
    delegate_calls: tuple[DelegateInstruction, ...]


def read_methods(data: bytes) -> dict[str, Method]:
    """Read a program's methods, by name.

    Raises:
        FormatError: `data` is no program, or is damaged or cut short.
    """
    if data[4:8] != _IDENTIFIER:
        raise FormatError(f"it lacks the identifier {_IDENTIFIER.decode()}")
    buffer = Flatbuffer(data)
    program = buffer.root()
    base = buffer.integer("Q", _SEGMENT_BASE_POSITION) if data[8:12] == _EXTENDED_HEADER else 0
    segments = []
    for segment in program.tables(_SEGMENTS):
        segments.append(size := segment.integer(1, "Q"))
        # An empty segment at the end may start in padding that was never written.
        if size:
            buffer.require(base + segment.integer(0, "Q"), size)
    inline = [blob.byte_count(0) for blob in program.tables(_INLINE_DELEGATE_DATA)]
    return {plan.text(_NAME): _method(plan, (inline, segments)) for plan in program.tables(_PLANS)}


def _method(plan: FlatbufferTable, blob_sizes: Sequence[Sequence[int]]) -> Method:
    """Read one method. `blob_sizes` is indexed by DataLocation, then by a blob's index there."""
    kernels, delegate_calls = set(), []
    for chain in plan.tables(_CHAINS):
        for instruction in chain.tables(_INSTRUCTIONS):
            kind, index = instruction.integer(0, "B"), instruction.table(1).integer(0, "i")
            if kind == _KERNEL_CALL:
                kernels.add(index)
            elif kind == _DELEGATE_CALL:
                delegate_calls.append(_delegate_call(plan.table_at(_DELEGATES, index), blob_sizes))
    inputs, outputs = (
        tuple(_value(plan.table_at(_VALUES, index)) for index in plan.integers(field, "i"))
        for field in (_INPUTS, _OUTPUTS)
    )
    names = frozenset(plan.table_at(_OPERATORS, index).text(0) for index in kernels)
    return Method(inputs, outputs, names, tuple(delegate_calls))


def _delegate_call(
    delegate: FlatbufferTable, blob_sizes: Sequence[Sequence[int]]
) -> DelegateInstruction:
    reference = delegate.table(1)
    try:
        size = blob_sizes[reference.integer(0, "B")][reference.integer(1, "I")]
    except IndexError:
        raise FormatError("a delegate refers to data that it does not hold") from None
    return DelegateInstruction(delegate.text(0), size)


def _value(evalue: FlatbufferTable) -> MethodValue:
    kind = evalue.integer(0, "B")
    if kind in _SCALAR_DTYPES:
        return MethodValue(Spec(_SCALAR_DTYPES[kind], (), (), "scalar"))
    if kind != _TENSOR:
        return MethodValue(NO_DATA.spec)
    tensor = evalue.table(1)
    number = tensor.integer(_SCALAR_TYPE, "b")
    shape, dim_order = tensor.integers(_SIZES, "i"), tensor.integers(_DIM_ORDER, "B")
    try:
        spec = Spec(DTYPE_NAMES.get(number, f"number {number}"), shape, dim_order)
    except ValueError as error:
        raise FormatError(f"in an input or output, {error}") from None
    return MethodValue(spec, dynamic=tensor.integer(_DYNAMISM, "b") != 0)
