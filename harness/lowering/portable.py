"""Packs a case for a process that was forked before the case existed.

That process has a stale copy of the user's modules, so their code and globals travel by value.
"""

import contextlib
import dis
import io
import operator
import sys
import types
from typing import Any

import cloudpickle
import torch

from harness.installed import is_users

_COPYING = ("__reduce__", "__reduce_ex__", "__getstate__", "__deepcopy__")


def pack(value: object) -> bytes | None:
    """None if what arrives might differ from `value`."""
    buffer = io.BytesIO()
    with contextlib.ExitStack() as registrations:
        try:
            _Packer(buffer, registrations).dump(value)
        except Exception:
            return None
    return buffer.getvalue()


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, registrations: contextlib.ExitStack) -> None:
        super().__init__(file)
        self._registrations = registrations
        self._storages: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            if f"{value.__name__}.".startswith("torch.ops."):
                # These only look like modules, and cannot be imported.
                return operator.attrgetter(value.__name__.removeprefix("torch.")), (torch,)
            self._send_by_value(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            self._send_by_value(value.__module__)
        if self._would_change(value):
            raise TypeError
        return super().reducer_override(value)

    def _send_by_value(self, name: str) -> None:
        if is_users(name) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])

    def _would_change(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType):
            return is_users(value.__module__) and _looks_things_up(value.__code__)
        if isinstance(value, torch.nn.Module):
            # A GraphModule, for one, loses what its nodes know of their origin.
            kinds = (type(value), torch.nn.Module)
            return any(len({getattr(kind, name, None) for kind in kinds}) > 1 for name in _COPYING)
        if type(value) is torch.Tensor:
            # Views of one storage would each get their own.
            address = value.untyped_storage().data_ptr()
            shared = address in self._storages and value.numel() > 0
            self._storages.add(address)
            return shared
        if isinstance(value, torch.Tensor):
            return type(value) is not torch.nn.Parameter
        # Pickled by name, as a function under functools.cache is.
        return callable(value) and hasattr(value, "__wrapped__") and is_users(value.__module__)


def _looks_things_up(code: types.CodeType) -> bool:
    """Whether it can reach a module or a global that its own text does not name."""
    return (
        not {"globals", "eval", "exec", "modules", "import_module"}.isdisjoint(code.co_names)
        or any(each.opname == "IMPORT_NAME" for each in dis.get_instructions(code))
        or any(_looks_things_up(c) for c in code.co_consts if isinstance(c, types.CodeType))
    )
