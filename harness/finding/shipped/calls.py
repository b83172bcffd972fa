"""Turns a user's files, or a .bpte's cases, into the calls to make on a program."""

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.columns import counted
from harness.core.errors import UsageError, choices
from harness.core.limits import TENSOR, read_limited
from harness.core.values import DTYPE_NAMES, NO_DATA, Spec, Value
from harness.finding.late_import import import_with_torch
from harness.finding.loading.entries import read_converted
from harness.judging.bundle import FORWARD
from harness.programs.files import ProgramFile
from harness.programs.program import Method, MethodValue

_SCALAR_DTYPES = {bool: "bool", int: "int64", float: "float64"}


@dataclass(frozen=True)
class GivenValue:
    """An input or an expected output as the user gave it. `where` names it in messages."""

    where: str
    value: Value


@dataclass(frozen=True)
class GivenCall:
    """One call of `method`, with a value for each of its inputs and outputs."""

    label: str
    method: str
    inputs: tuple[GivenValue, ...]
    expected: tuple[GivenValue, ...]


def method_named(file: ProgramFile, name: str | None) -> str:
    """Return the method `name`, or else `forward`, or else the only one. Raises UsageError."""
    methods = file.program.methods
    runnable = [own for own, method in methods.items() if not method.is_constant]
    if not runnable:
        raise UsageError(f"{file.path} has no method that computes anything. Export it again")
    if name is None and FORWARD not in runnable:
        if len(runnable) > 1:
            raise UsageError(
                f"{file.path} has no method 'forward'. Add --method. {choices('', runnable)}"
            )
        return runnable[0]
    if (name := FORWARD if name is None else name) not in runnable:
        lack = "only a constant under the name" if name in methods else "no method"
        raise UsageError(f"{file.path} has {lack} '{name}'. {choices(name, runnable)}")
    return name


def calls_from_files(
    file: ProgramFile, methods: Sequence[str], inputs: Sequence[Path], expected: Sequence[Path]
) -> list[GivenCall]:
    """Deal out the files' values, in order, to one call after another.

    Args:
        file: The program.
        methods: The method of each call. With one or none, it is called until the files run out.
        inputs: The files of inputs.
        expected: The files of expected outputs.

    Raises:
        UsageError: A method is unknown, a file is bad, or the values make no whole calls.
    """
    names = [method_named(file, name) for name in methods] or [method_named(file, None)]
    given, wanted = _Supply(inputs, "--inputs"), _Supply(expected, "--expected")
    calls: list[GivenCall] = []
    for name in names if names[1:] else itertools.repeat(names[0]):
        if calls and not names[1:] and not (given or wanted):
            break
        method, left = file.program.methods[name], len(given) + len(wanted)
        values, outputs = given.take(method.inputs), wanted.take(method.outputs, are_outputs=True)
        if values is None or outputs is None or len(given) + len(wanted) == left:
            raise _miscount(file, names, given, wanted)
        sources = [own.where for own in values if own.where] or [name]
        calls.append(GivenCall(", ".join(sources), name, values, outputs))
    if given or wanted:
        raise _miscount(file, names, given, wanted)
    return calls


def bundled_calls(file: ProgramFile, methods: Sequence[str]) -> list[GivenCall]:
    """Return a .bpte's cases, in order: all of them, or those of `methods`.

    Raises:
        UsageError: There is none, or one has no expected outputs or does not fit its method.
    """
    names = [method_named(file, name) for name in methods]
    calls: list[GivenCall] = []
    numbers: dict[str, int] = {}
    for case in file.cases or ():
        number = numbers[case.method] = numbers.get(case.method, -1) + 1
        if names and case.method not in names:
            continue
        label, method = (
            f"bundled case {number}",
            file.program.methods[method_named(file, case.method)],
        )
        if (len(case.inputs), len(case.expected)) != (len(method.inputs), len(method.outputs)):
            raise UsageError(
                f"In {file.path}, {label} has {counted(len(case.inputs), 'input')} and "
                f"{counted(len(case.expected), 'expected output')}, but "
                f"{signature_of(case.method, method)}. "
                "Bundle it again with both, or give --inputs and --expected"
            )
        inputs, expected = (
            tuple(GivenValue(f"A value of {label}", value) for value in values)
            for values in (case.inputs, case.expected)
        )
        calls.append(GivenCall(label, case.method, inputs, expected))
    absent = [name for name in names if name not in numbers]
    if absent or not calls:
        which = f" for '{absent[0]}'" if absent else ""
        raise UsageError(f"{file.path} holds no test case{which}. Add --inputs and --expected")
    return calls


class _Supply:
    """The values in the files of one option, which are taken from the front."""

    def __init__(self, paths: Sequence[Path], option: str) -> None:
        self._left: deque[GivenValue | Path] = deque()
        for path in paths:
            if path.suffix.lower() == ".bin":
                self._left.append(path)
                continue
            for entry in read_converted([path], _tensor_value):
                value = entry.value if entry.is_tensor else _plain_value(entry.value)
                self._left.append(GivenValue(entry.where, value))
        self.summary = f"{option} holds {counted(len(self._left), 'value')}"

    def __len__(self) -> int:
        return len(self._left)

    def take(
        self, slots: Sequence[MethodValue], *, are_outputs: bool = False
    ) -> tuple[GivenValue, ...] | None:
        """Take a value for each slot, or return None if they run out.

        An input that is no tensor was fixed at export, so the files need not hold it.
        """
        taken = []
        for slot in slots:
            kind = slot.spec.kind
            is_optional = kind == "other" or (kind == "scalar" and not are_outputs)
            if is_optional and not self._starts_with(kind):
                taken.append(GivenValue("", slot.constant or NO_DATA))
            elif not self._left:
                return None
            else:
                first = self._left.popleft()
                taken.append(_raw_value(first, slot.spec) if isinstance(first, Path) else first)
        return tuple(taken)

    def _starts_with(self, kind: str) -> bool:
        first = self._left[0] if self._left else None
        return isinstance(first, GivenValue) and first.value.spec.kind == kind


def _tensor_value(tensor: Any, where: str) -> Value:
    if not isinstance(tensor, np.ndarray):
        value: Value = import_with_torch("loading.data").tensor_value(tensor, where)
        return value
    if tensor.dtype.name not in DTYPE_NAMES.values():
        raise UsageError(
            f"{where} holds {tensor.dtype}, which is no tensor's dtype. "
            "Save it as another, or as a .pt or a raw .bin"
        )
    return Value.of(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False))


def _plain_value(value: object) -> Value:
    if (dtype := _SCALAR_DTYPES.get(type(value))) is None:
        return NO_DATA
    try:
        return Value(Spec(dtype, (), (), "scalar"), np.array(value, dtype).tobytes())
    except OverflowError:
        raise UsageError(f"The number {value} is too large for a program. Leave it out") from None


def _raw_value(path: Path, spec: Spec) -> GivenValue:
    data = read_limited(path, TENSOR)
    if len(data) != spec.nbytes:
        raise UsageError(
            f"{path} has {len(data):,} bytes, where the program's {spec} has {spec.nbytes:,}. "
            "Check the order of the files, or save it as a .npy, which states its dtype and shape"
        )
    return GivenValue(str(path), Value(spec, data))


def _miscount(
    file: ProgramFile, names: Sequence[str], given: _Supply, wanted: _Supply
) -> UsageError:
    signatures = (signature_of(name, file.program.methods[name]) for name in dict.fromkeys(names))
    calls = f"the {len(names)} calls that --method names" if names[1:] else "each call"
    return UsageError(
        f"{given.summary} and {wanted.summary}, but {', and '.join(signatures)}. "
        f"Give all the inputs and all the outputs of {calls}, in order"
    )


def signature_of(name: str, method: Method) -> str:
    """Say what the method `name` takes and returns."""
    inputs, outputs = (
        f"{counted(len(slots), noun)}" + f" ({', '.join(map(str, slots))})" * bool(slots)
        for slots, noun in ((method.inputs, "input"), (method.outputs, "output"))
    )
    return f"{name} takes {inputs} and returns {outputs}"
