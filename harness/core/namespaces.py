"""Notices that code in this process has been loaded or replaced since a child was forked."""

import operator
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Namespaces:
    """A record of what the modules whose names `watches` accepts, and their classes, hold now."""

    def __init__(self, watches: Callable[[str], bool]) -> None:
        self._pid = os.getpid()
        self._namespaces = [sys.modules, *_namespaces(watches)]
        self._values = [list(namespace.values()) for namespace in self._namespaces]

    def still_hold(self) -> bool:
        """Return whether this is the same process, with nothing imported or replaced since."""
        return self._pid == os.getpid() and all(
            len(now) == len(then) and all(map(operator.is_, now.values(), then))
            for now, then in zip(self._namespaces, self._values, strict=True)
        )


def _namespaces(watches: Callable[[str], bool]) -> Iterator[Mapping[str, Any]]:
    for name, module in list(sys.modules.items()):
        if isinstance(module, types.ModuleType) and watches(name):
            yield vars(module)
            for value in list(vars(module).values()):
                if issubclass(type(value), type) and value.__module__ == name:
                    yield vars(value)
