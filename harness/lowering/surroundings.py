"""Notices changes in this process that a cache on disk, or a child forked earlier, would miss."""

import operator
import os
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from harness.installed import OURS, TOOLCHAIN, is_users

_WATCHED = tuple(f"{name}." for name in (*TOOLCHAIN, *OURS, "torch.nn", "torch.export"))


class Surroundings:
    """The process as it is now."""

    def __init__(self) -> None:
        self._settings = _settings()
        self._namespaces = [sys.modules, *_namespaces()]
        self._values = [list(each.values()) for each in self._namespaces]
        # Whether a user's function or mock stands in the place of one of the toolchain's.
        self.patched = any(_is_patch(value) for each in self._values[1:] for value in each)

    def still_hold(self) -> bool:
        return self._settings == _settings() and all(
            len(now) == len(then) and all(map(operator.is_, now.values(), then))
            for now, then in zip(self._namespaces, self._values, strict=True)
        )


_latest: list[Surroundings] = []


def surroundings() -> Surroundings:
    """The same object for as long as nothing changes."""
    if not (_latest and _latest[0].still_hold()):
        _latest[:] = [Surroundings()]
    return _latest[0]


def _settings() -> list[object]:
    variables = {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return [
        *(os.getpid(), Path().stat().st_ino, variables, list(sys.path), tempfile.gettempdir()),
        *(torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.backends.mkldnn.enabled),
    ]


def _namespaces() -> Iterator[Mapping[str, Any]]:
    for name, module in list(sys.modules.items()):
        if isinstance(module, types.ModuleType) and (
            name == "torch" or f"{name}.".startswith(_WATCHED)
        ):
            yield vars(module)
            for value in list(vars(module).values()):
                if issubclass(type(value), type) and value.__module__ == name:
                    yield vars(value)


def _is_patch(value: object) -> bool:
    kind = type(value)
    if kind in (staticmethod, classmethod, types.MethodType):
        return _is_patch(value.__func__)  # type: ignore[attr-defined]
    if kind is types.FunctionType:
        return is_users(value.__globals__.get("__name__", ""))  # type: ignore[attr-defined]
    origin = value.__module__ if issubclass(kind, type) else kind.__module__
    return origin == "unittest.mock" or (isinstance(origin, str) and is_users(origin))
