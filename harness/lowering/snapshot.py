"""Describes what loaded modules hold: their functions, classes, registries and constants."""

import contextlib
import functools
import gc
import hashlib
import io
import itertools
import re
import sys
import threading
import types
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any
from unittest.mock import NonCallableMock

import numpy as np
import torch

from harness.core.changes import ChangeDetector, entries
from harness.core.installed import OURS, in_site_packages

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
# Their text says all that they hold.
_PRINTABLE = (
    *(re.Pattern, PurePath, range, slice, bytearray, np.generic, np.dtype),
    *(torch.dtype, torch.memory_format, torch.qscheme, torch.layout, torch.device),
    *(torch._ops.OpOverload, torch._ops.OpOverloadPacket),
)
# These only hold other objects, so they are followed whichever library defines them.
_HOLDERS = (
    *(list, tuple, deque, types.MappingProxyType, types.SimpleNamespace, types.CellType),
    *(types.MethodType, staticmethod, classmethod, property),
    *(functools.partial, functools.partialmethod, functools.cached_property),
    functools.singledispatchmethod,
)
_CACHED_FUNCTION = type(functools.cache(abs))
_LOCK = type(threading.Lock())
# Python fills these in as it goes, or they only say where the source is.
_BOOKKEEPING = frozenset(
    {"__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__doc__"}
    | {"__warningregistry__", "__annotations__", "__slotnames__", "_abc_impl"}
    | {"_torchdynamo_wrapper_id", "__dynamo_disable", "__pydantic_core_schema__"}
)
# The libraries whose objects the toolchain holds when nobody has touched it.
_LIBRARIES = frozenset(
    {*sys.stdlib_module_names, *OURS, "exir", "torch", "torchgen", "triton", "numpy", "ml_dtypes"}
    | {"flatbuffers", "jinja2", "packaging", "pybind11_builtins", "pydantic", "pydantic_core"}
    | {"pandas", "ruamel", "sympy", "tabulate", "tqdm", "typing_extensions", "yaml"}
    # Its testers and its test suite hold pytest's marks and the reader of TOSA's schema.
    | {"_pytest", "tosa"}
)


class Snapshot:
    """A digest of everything that some modules hold, which can tell when it is out of date.

    The walk goes through containers, closures and the classes and objects of the given packages.
    Anything else is recorded by name. That takes half a second for ExecuTorch, so the snapshot
    also keeps what each mutable object pointed to. `is_current` compares those pointers.

    Attributes:
        digest: Equal for equal contents, in any process.
        has_foreign_code: Whether the modules hold a function, class or object from elsewhere, such
            as a user's patch or a mock. The digest does not cover what such code does.
    """

    def __init__(self, modules: Mapping[str, types.ModuleType], packages: Collection[str]) -> None:
        """Walk `modules`, following the classes and objects that `packages` define."""
        self.has_foreign_code = False
        self._prefixes = tuple(f"{name}." for name in packages)
        self._mutable: list[object] = []
        self._arrays: list[Any] = []
        # By its id, each dict that holds attributes, with the name of its module if it is one's.
        self._namespaces: dict[int, str] = {}
        # The ids of the dicts whose every entry counts.
        self._tables: set[int] = set()
        words, hashed = self._walk(modules), hashlib.sha256()
        # In parts, since Python would keep the memory of a million words, and each fork copy it.
        while part := list(itertools.islice(words, 1000)):
            hashed.update("\0".join([*part, ""]).encode(errors="backslashreplace"))
        self.digest = hashed.hexdigest()
        self._detector = ChangeDetector(self._mutable)
        self._array_bytes = [bytes(array.data) for array in self._arrays]

    def is_current(self) -> bool:
        """Say whether another walk would find the same, in a small part of the walk's time."""
        if self._detector.has_changed(self._is_harmless):
            return False
        return self._array_bytes == [bytes(array.data) for array in self._arrays]

    def is_foreign(self, value: Any) -> bool:
        """Say whether `value` is a mock, or comes from neither the toolchain nor its libraries."""
        # isinstance would ask the object, and a mock answers that it is what it replaces.
        if issubclass(type(value), NonCallableMock):
            return True
        if type(value) is types.ModuleType and in_site_packages(vars(value).get("__file__") or ""):
            return False
        home = f"{_home(value)}."
        return home.partition(".")[0] not in _LIBRARIES and not home.startswith(self._prefixes)

    def _is_harmless(self, changed: object, before: list[object], now: list[object]) -> bool:
        """Say whether an object has changed only in what the walk leaves out."""
        module = self._namespaces.get(id(changed))
        if module is not None and id(changed) not in self._tables:
            before, now = (_counted(entries(held), module) for held in (before, now))
        # ExecuTorch makes a new lock in each fork, and to the digest all locks are alike.
        return len(before) == len(now) and all(
            old is new or type(old) is type(new) is _LOCK
            for old, new in zip(before, now, strict=True)
        )

    def _walk(self, modules: Mapping[str, types.ModuleType]) -> Iterator[str]:
        numbers: dict[int, tuple[str, object]] = {}
        stack: list[object] = []
        for name in sorted(modules, reverse=True):
            stack += [*reversed(self._members(vars(modules[name]), name)), name]
        while stack:
            value = stack.pop()
            if type(value) in _PLAIN:
                yield repr(value)
            elif issubclass(type(value), io.IOBase):
                # Vela keeps sys.stdout as a default argument, and pytest replaces that.
                yield "stream"
            elif seen := numbers.get(id(value)):
                yield seen[0]
            else:
                numbers[id(value)] = (f"#{len(numbers)}", value)
                if self.is_foreign(value):
                    self.has_foreign_code = True
                    label, parts = str(id(value)), list[object]()
                else:
                    label, parts = self._describe(value)
                yield f"{label} {len(parts)}"
                stack += reversed(parts)

    def _describe(self, value: Any) -> tuple[str, list[object]]:
        """Return a label for `value`, and the objects within it that count too."""
        kind = type(value)
        if issubclass(kind, types.ModuleType):
            return value.__name__, []
        if kind is types.FunctionType:
            if sys.version_info < (3, 14):
                # Python builds this dict at the first look, which would seem a change later.
                _ = value.__annotations__
            self._mutable.append(value)
            inner = (value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ()))
            return _home(value), [value.__code__, *inner, *self._members(vars(value))]
        if kind is types.CodeType:
            return f"{value.co_qualname} {value.co_names}", [value.co_code, *value.co_consts]
        if kind is types.BuiltinFunctionType:
            return f"{value.__module__}.{value.__qualname__}", []
        if kind is _CACHED_FUNCTION:
            return "cached", [value.__wrapped__]
        if issubclass(kind, type):
            label = f"{value.__module__}.{value.__qualname__}"
            if not self._follows(value):
                return label, []
            self._mutable.append(value)
            (namespace,) = gc.get_referents(vars(value))
            return label, [*value.__bases__, *self._members(namespace)]
        if issubclass(kind, _PRINTABLE):
            return str(value), []
        if kind is np.ndarray and not value.dtype.hasobject:
            self._arrays.append(value)
            return f"{value.dtype} {value.shape}", [value.tobytes()]
        if kind is torch.Tensor:
            return repr(value.tolist()), []
        if issubclass(kind, dict):
            self._mutable.append(value)
            self._tables.add(id(value))
            return "dict", [kind, *itertools.chain.from_iterable(dict.items(value))]
        if issubclass(kind, set | frozenset):
            if kind is not frozenset:
                self._mutable.append(value)
            return "set", sorted(value, key=_sort_key)
        if kind is tuple:
            return "tuple", list(value)
        if issubclass(kind, _HOLDERS) or self._follows(kind):
            # Makes the object keep its attributes in a dict, whose keys name them.
            with contextlib.suppress(AttributeError):
                object.__getattribute__(value, "__dict__")
            self._mutable.append(value)
            return "object", [kind, *gc.get_referents(value)]
        return "object", [kind]

    def _members(self, namespace: dict[str, Any], module: str = "") -> list[object]:
        self._mutable.append(namespace)
        self._namespaces[id(namespace)] = module
        return _counted(namespace.items(), module) if namespace else []

    def _follows(self, kind: type) -> bool:
        return f"{kind.__module__}.".startswith(self._prefixes)


def _counted(members: Iterable[tuple[str, object]], module: str) -> list[object]:
    """Return those names and values that count, of a class, a function or else `module`."""
    is_torch = module.partition(".")[0] == "torch"
    return [
        part
        for name, value in members
        if name not in _BOOKKEEPING
        and (not is_torch or _counts_in_torch(name, value))
        and not (module and value is sys.modules.get(f"{module}.{name}", members))
        for part in (name, value)
    ]


def _home(value: Any) -> str:
    """Return the name of the module that defines `value`, or else defines its class."""
    kind = type(value)
    if kind is types.FunctionType:
        home = str(value.__globals__.get("__name__"))
        generated = home.startswith("namedtuple_") or "eval_with_key" in value.__code__.co_filename
        return "builtins" if generated else home
    if issubclass(kind, types.ModuleType):
        return str(value.__name__)
    return str(value.__module__ if issubclass(kind, type) else kind.__module__)


def _counts_in_torch(name: str, value: object) -> bool:
    """Leave out torch's counters and caches, which change whenever a program uses torch."""
    is_constant = name.isupper() and type(value) in _PLAIN
    return is_constant or callable(value) or name.endswith("decomposition_table")


def _sort_key(value: object) -> str:
    """Order a set alike in every process, though many objects hash by their address."""
    return re.sub(r"0x[0-9a-f]+", "", repr(value))
