"""Reads one method of a .pte, which the schema calls an execution plan."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness.core.values import NO_DATA, Spec
from harness.programs.flatbuffer import FlatbufferTable, FormatError
from harness.programs.program import Delegate, Method, MethodValue, StateTensor
from harness.programs.tensors import read_number, read_spec

# Fields of the tables ExecutionPlan, Chain and Tensor.
_NAME, _VALUES, _INPUTS, _OUTPUTS, _CHAINS, _OPERATORS, _DELEGATES, _ARENAS = 0, 2, 3, 4, 5, 6, 7, 8
_INSTRUCTIONS = 2
_SIZES, _DIM_ORDER, _DATA_INDEX, _ALLOCATION, _DYNAMISM, _EXTRA = 2, 3, 5, 6, 8, 9
# Members of the unions KernelTypes and InstructionArguments.
_NUMBER_DTYPES, _TENSOR = {2: "int64", 3: "bool", 4: "float64"}, 5
_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_INT_LIST, _TENSOR_LISTS = 7, (10, 11)

# The bytes of the runtime's structures on a 32-bit core, rounded up for their alignment.
_POINTER, _METHOD, _VALUE, _TENSOR_HEAD, _LIST_HEAD, _CALL, _DELEGATE = 4, 32, 16, 36, 24, 12, 160


@dataclass(frozen=True)
class Instruction:
    """A call of a kernel, by name, or of a delegate.

    `args` are indices of the plan's values. A kernel's last one is the value that it returns.
    """

    callee: str | Delegate
    args: tuple[int, ...]


class Plan:
    """A method's instructions, and its values, which are read as they are asked for.

    Args:
        table: The `ExecutionPlan`.
        read_delegate: Reads a `BackendDelegate` table.
    """

    def __init__(
        self, table: FlatbufferTable, read_delegate: Callable[[FlatbufferTable], Delegate]
    ) -> None:
        self._table = table
        self.name = table.text(_NAME)
        self.inputs, self.outputs = table.integers(_INPUTS, "i"), table.integers(_OUTPUTS, "i")
        kernels = [
            ".".join(filter(None, (operator.text(0), operator.text(1))))
            for operator in table.tables(_OPERATORS)
        ]
        delegates = [read_delegate(delegate) for delegate in table.tables(_DELEGATES)]
        self.instructions = list(self._instructions(kernels, delegates))

    def method(self) -> Method:
        """Return what the plan says of its method, but for the scales of its tensors."""
        callees = [instruction.callee for instruction in self.instructions]
        kernel_calls = tuple(callee for callee in callees if isinstance(callee, str))
        arenas = self._table.integers(_ARENAS, "q")[1:]
        if any(size < 0 for size in arenas):
            raise FormatError("one of its arenas has a negative size")
        state, external = self._stored_tensors()
        return Method(
            tuple(map(self.value, self.inputs)),
            tuple(map(self.value, self.outputs)),
            kernel_calls,
            frozenset(kernel_calls),
            tuple(callee for callee in callees if isinstance(callee, Delegate)),
            arenas,
            state,
            external,
            self._runtime_bytes(),
        )

    def value(self, index: int) -> MethodValue:
        """Read the value at `index`."""
        evalue = self._table.table_at(_VALUES, index)
        kind = evalue.integer(0, "B")
        if kind in _NUMBER_DTYPES:
            number = read_number(evalue.table(1), _NUMBER_DTYPES[kind])
            return MethodValue(number.spec, constant=number)
        if kind != _TENSOR:
            return MethodValue(NO_DATA.spec)
        tensor = evalue.table(1)
        return MethodValue(
            read_spec(tensor, _SIZES, _DIM_ORDER), dynamic=tensor.integer(_DYNAMISM, "b") != 0
        )

    def place(self, index: int) -> tuple[int, int] | None:
        """Return the arena and the offset of the value at `index`, if it is a planned tensor."""
        tensor = self._tensor(index)
        if tensor is None or not tensor.has(_ALLOCATION):
            return None
        arena, low, high = (tensor.table(_ALLOCATION).integer(field, "I") for field in range(3))
        return arena, high << 32 | low

    @functools.cached_property
    def bases(self) -> dict[int, int]:
        """For each tensor that may be a view, the last value before it that has the same place."""
        # A kernel such as `split` writes its results through a list, so they are no views.
        results = {index for call in self.instructions for index in call.args[-1:]}
        written = {item for index in results for item in self._listed_tensors(index)}
        bases, last_at = {}, dict[tuple[int, int], int]()
        for index in range(self._table.count(_VALUES)):
            if (place := self.place(index)) is not None:
                if place in last_at and index not in written:
                    bases[index] = last_at[place]
                last_at[place] = index
        return bases

    def _listed_tensors(self, index: int) -> tuple[int, ...]:
        evalue = self._table.table_at(_VALUES, index)
        return evalue.table(1).integers(0, "i") if evalue.integer(0, "B") in _TENSOR_LISTS else ()

    def _runtime_bytes(self) -> int:
        """Add up what `Method::init` takes from the method allocator, beside the arenas."""
        total = _METHOD + _DELEGATE * self._table.count(_DELEGATES) + len(self.inputs)
        total += sum(_CALL + _POINTER * len(call.args) for call in self.instructions)
        for evalue in self._table.tables(_VALUES):
            total += _VALUE
            if (kind := evalue.integer(0, "B")) == _TENSOR:
                tensor = evalue.table(1)
                # Strides always, and for a dynamic shape a copy of the sizes and the dim order.
                per_dimension = 9 if tensor.integer(_DYNAMISM, "b") else 4
                total += _TENSOR_HEAD + per_dimension * tensor.count(_SIZES)
            elif kind == _INT_LIST or kind in _TENSOR_LISTS:
                total += _LIST_HEAD + (_POINTER + 8) * evalue.table(1).count(0)
            elif kind > _TENSOR:
                total += 2 * _POINTER
        return total

    def _tensor(self, index: int) -> FlatbufferTable | None:
        evalue = self._table.table_at(_VALUES, index)
        return evalue.table(1) if evalue.integer(0, "B") == _TENSOR else None

    def _instructions(self, kernels: list[str], delegates: list[Delegate]) -> Iterator[Instruction]:
        for chain in self._table.tables(_CHAINS):
            for instruction in chain.tables(_INSTRUCTIONS):
                kind, call = instruction.integer(0, "B"), instruction.table(1)
                if kind in (_KERNEL_CALL, _DELEGATE_CALL):
                    callees = kernels if kind == _KERNEL_CALL else delegates
                    if not 0 <= (index := call.integer(0, "i")) < len(callees):
                        raise FormatError("it calls a kernel or a delegate that it does not list")
                    yield Instruction(callees[index], call.integers(1, "i"))

    def _stored_tensors(self) -> tuple[tuple[StateTensor, ...], dict[str, Spec]]:
        """Find the state, and the tensors that come from a .ptd.

        Nothing marks state as such. But a module's parameters and buffers are the values before
        the first input, and only the mutable ones among them are planned or bear a name.
        """
        state, external = [], {}
        written = None if self.inputs else self._written_without_inputs()
        for index in range(min(self.inputs) if self.inputs else self._table.count(_VALUES)):
            if (tensor := self._tensor(index)) is None:
                continue
            extra = tensor.table(_EXTRA) if tensor.has(_EXTRA) else None
            name = extra.text(1) if extra else ""
            is_external = extra is not None and extra.integer(2, "b") != 0
            if is_external:
                external[name] = self.value(index).spec
            place = self.place(index)
            is_stored = is_external or tensor.integer(_DATA_INDEX, "I") > 0
            is_planned_buffer = place is not None and (written is None or index < written)
            if is_planned_buffer or (name and not is_stored):
                state.append(StateTensor(self.value(index).spec, name, place, is_stored))
        return tuple(state), external

    def _written_without_inputs(self) -> int:
        """Return the index of the first value that is computed, in a method that has no inputs."""
        for instruction in self.instructions:
            # An in-place kernel, such as `aten::copy_`, returns a value that was there before.
            if isinstance(instruction.callee, str) and instruction.callee.endswith("_"):
                continue
            return min(instruction.args[-1:], default=0)
        return self._table.count(_VALUES)
