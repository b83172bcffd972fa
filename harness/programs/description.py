"""Describes a program's file as JSON data. `etconform inspect` prints it, or puts it into words."""

import dataclasses
import math
from collections import Counter
from typing import Any

from harness.core.values import Spec
from harness.programs.files import ProgramFile
from harness.programs.program import Delegate, Method, MethodValue, StateTensor

Description = dict[str, Any]


def describe_file(file: ProgramFile) -> Description:
    """Return all that `file` says of itself. docs/programs.md lists the keys."""
    program = file.program
    methods = program.methods.items()
    return {
        "file": str(file.path),
        "program_bytes": len(file.data),
        "methods": {name: _method(method) for name, method in methods if not method.is_constant},
        "constant_methods": {
            name: list(map(_constant, method.outputs))
            for name, method in methods
            if method.is_constant
        },
        "kernels": program.kernels,
        "select_ops_list": ",".join(program.kernels),
        "backends": sorted({call.backend for call in program.delegate_calls()}),
        "memory": program.memory,
        "pools": program.pools,
        "needed_data": {key: spec and _spec(spec) for key, spec in program.needed_data.items()},
        "data_files": [str(data_file.path) for data_file in file.data_files],
        "data_problems": file.data_problems(),
        "cases": None if file.cases is None else Counter(case.method for case in file.cases),
    }


def _method(method: Method) -> Description:
    return {
        "inputs": list(map(_value, method.inputs)),
        "outputs": list(map(_value, method.outputs)),
        "state": list(map(_state, method.state)),
        "kernel_calls": Counter(method.kernel_calls),
        "delegates": list(map(_delegate, method.delegate_calls)),
        "arenas": list(method.arenas),
    }


def _spec(spec: Spec) -> Description:
    return {"dtype": spec.dtype, "shape": list(spec.shape), "dim_order": list(spec.dim_order)}


def _value(value: MethodValue) -> Description:
    if value.spec.kind == "other":
        return {"kind": "other"}
    if value.spec.kind == "scalar":
        return {"kind": "scalar", "dtype": value.spec.dtype, "value": _constant(value)}
    quantization = value.quantization and dataclasses.asdict(value.quantization)
    return {
        "kind": "tensor",
        **_spec(value.spec),
        "dynamic": value.dynamic,
        "quantization": quantization,
    }


def _constant(value: MethodValue) -> object:
    """Return a number as it is, and anything else in words."""
    if value.constant is None:
        return str(value)
    number = value.constant.array.item()
    return number if math.isfinite(number) else str(number)


def _state(tensor: StateTensor) -> Description:
    arena, offset = tensor.place or (None, None)
    return {
        "name": tensor.name or None,
        **_spec(tensor.spec),
        "arena": arena,
        "offset": offset,
        "initialized": tensor.initialized,
    }


def _delegate(delegate: Delegate) -> Description:
    return {
        "backend": delegate.backend,
        "bytes": delegate.blob_bytes,
        "compile_specs": {key: spec_text(value) for key, value in delegate.compile_specs.items()},
        "settings": dict(delegate.settings),
        "arithmetic": sorted(delegate.arithmetic),
        "scratch": delegate.scratch_bytes,
        "fast_scratch": delegate.fast_scratch_bytes,
        "state_bytes": delegate.state_bytes,
    }


def spec_text(value: bytes) -> str:
    """Return a compile spec's value as text, or in hexadecimal if it is binary."""
    text = value.decode(errors="replace")
    return text if text.isprintable() and "\ufffd" not in text else f"0x{value.hex()}"
