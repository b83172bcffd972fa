"""Notices changes in this process that a cache on disk, or a child forked earlier, would miss."""

import os
import sys
import tempfile
import types
from pathlib import Path

import torch

from harness.installed import OURS, TOOLCHAIN, is_users
from harness.namespaces import Namespaces

_WATCHED = tuple(f"{name}." for name in (*TOOLCHAIN, *OURS, "torch.nn", "torch.export"))


class Surroundings:
    """The process as it is now."""

    def __init__(self) -> None:
        self._settings = _settings()
        self._code = Namespaces(lambda name: name == "torch" or f"{name}.".startswith(_WATCHED))
        # Whether a user's function or mock stands in the place of one of the toolchain's.
        self.patched = any(map(_is_patch, self._code.members()))

    def still_hold(self) -> bool:
        return self._settings == _settings() and self._code.still_hold()


_latest: list[Surroundings] = []


def surroundings() -> Surroundings:
    """The same object for as long as nothing changes."""
    if not (_latest and _latest[0].still_hold()):
        _latest[:] = [Surroundings()]
    return _latest[0]


def _settings() -> list[object]:
    variables = {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return [
        *(Path().stat().st_ino, variables, list(sys.path), tempfile.gettempdir()),
        *(torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.backends.mkldnn.enabled),
    ]


def _is_patch(value: object) -> bool:
    kind = type(value)
    if kind in (staticmethod, classmethod, types.MethodType):
        return _is_patch(value.__func__)  # type: ignore[attr-defined]
    if kind is types.FunctionType:
        return is_users(value.__globals__.get("__name__", ""))  # type: ignore[attr-defined]
    origin = value.__module__ if issubclass(kind, type) else kind.__module__
    return origin == "unittest.mock" or (isinstance(origin, str) and is_users(origin))
