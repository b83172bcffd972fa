"""Finds how two programs differ in their operators, delegates, interfaces and memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from harness.programs.delegate_operators import operators_within
from harness.programs.description import spec_text
from harness.programs.files import ProgramFile
from harness.programs.program import Delegate, Method, MethodValue


class Aspect(Enum):
    """What a difference is about, in the order in which they are shown. Each value is a heading."""

    INTERFACE = "Methods, inputs and outputs"
    ON_CPU = "Operators on the CPU"
    DELEGATED = "Operators within delegates"
    DELEGATES = "Delegates"
    MEMORY = "Memory, in bytes"


class Difference(NamedTuple):
    """One fact that differs between two programs. None stands for absent."""

    aspect: Aspect
    name: str
    old: int | str | None
    new: int | str | None

    @property
    def growth(self) -> float:
        """The fraction by which a figure for memory grew. It is 0 for any other fact."""
        if self.aspect is not Aspect.MEMORY:
            return 0
        was, now = int(self.old or 0), int(self.new or 0)
        return (now - was) / was if was else float("inf") if now else 0


_Facts = Mapping[str, int | str]


def find_differences(old: ProgramFile, new: ProgramFile) -> list[Difference]:
    """List the facts that differ, by aspect. Weights are not among them."""
    before, after = _facts(old), _facts(new)
    return [
        Difference(aspect, name, before[aspect].get(name), after[aspect].get(name))
        for aspect in Aspect
        for name in {**before[aspect], **after[aspect]}
        if before[aspect].get(name) != after[aspect].get(name)
    ]


def _facts(file: ProgramFile) -> dict[Aspect, _Facts]:
    program = file.program
    interface: dict[str, str] = {}
    on_cpu, delegated = Counter[str](), Counter[str]()
    delegates: dict[str, int | str] = {}
    # A delegate may be called many times, and reading it is slow.
    distinct = {id(call): call for call in program.delegate_calls()}
    within = {key: (operators_within(call), _hash(call)) for key, call in distinct.items()}
    for name, method in program.methods.items():
        interface |= _interface(name, method)
        on_cpu.update(f"{name}: {kernel}" for kernel in method.kernel_calls)
        delegates |= Counter(f"{name}: calls of {call.backend}" for call in method.delegate_calls)
        for number, call in enumerate(method.delegate_calls):
            operators, content = within[id(call)]
            delegated.update({f"{name}: {call.backend} {op}": n for op, n in operators.items()})
            own = {**_delegate_facts(call), "content": content}
            delegates |= {f"{name}: delegate {number}, {key}": fact for key, fact in own.items()}
    return {
        Aspect.INTERFACE: interface,
        Aspect.ON_CPU: on_cpu,
        Aspect.DELEGATED: delegated,
        Aspect.DELEGATES: delegates,
        Aspect.MEMORY: {"program": len(file.data), **program.memory},
    }


def _interface(name: str, method: Method) -> Iterator[tuple[str, str]]:
    yield name, "a method"
    for side, values in (("input", method.inputs), ("output", method.outputs)):
        for number, value in enumerate(values):
            yield f"{name}: {side} {number}", _value_text(value)
    for number, state in enumerate(method.state):
        first = "with" if state.initialized else "without"
        yield f"{name}: state {number}", f"{state.spec} {first} a first value"


def _value_text(value: MethodValue) -> str:
    text = str(value) if value.constant is None else f"{value} of {value.constant.array.item()}"
    if (order := list(value.spec.dim_order)) != sorted(order):
        text += f" in the dim order {order}"
    if grid := value.quantization:
        return f"{text} as {grid.dtype} with scale {grid.scale:.9g}, zero point {grid.zero_point}"
    return text


def _delegate_facts(call: Delegate) -> _Facts:
    return {
        "back end": call.backend,
        "bytes": call.blob_bytes,
        **({"arithmetic": ", ".join(sorted(call.arithmetic))} if call.arithmetic else {}),
        **{key: spec_text(value) for key, value in call.compile_specs.items()},
    }


def _hash(call: Delegate) -> str:
    return hashlib.sha256(call.blob).hexdigest()[:12]
