"""Finds the toolchain's global names that a run has given another value."""

import sys
from typing import Any

from harness.core.changes import ChangeDetector, entries


class GlobalNames:
    """Watches the global names of the loaded modules that are called `names`.

    It is made once, in the fork server, since reading every name would slow each run.
    """

    def __init__(self, names: list[str]) -> None:
        self._modules = {name: sys.modules[name] for name in names}
        namespaces = {name: getattr(own, "__dict__", {}) for name, own in self._modules.items()}
        self._names = {id(namespace): name for name, namespace in namespaces.items()}
        self._detector = ChangeDetector(namespaces.values())
        # For each module that has changed in this run, its values at the start.
        self._at_start: dict[str, dict[str, object]] = {}

    def start_run(self) -> None:
        """Take the present values as the right ones, since ExecuTorch replaces some in a fork."""
        self._detector.has_changed(lambda *_: True)

    def patched_name(self) -> str | None:
        """Return a module or a global name that has another value than at the start, or None."""
        self._detector.has_changed(self._note)
        for name, module in self._modules.items():
            if sys.modules.get(name) is not module:
                return name
        for name, before in self._at_start.items():
            now, is_torch = vars(self._modules[name]), name.partition(".")[0] == "torch"
            for key, value in before.items():
                # torch's other globals are counters and caches, which any use of it changes.
                counts = not key.startswith("__") and (not is_torch or callable(value))
                if counts and now.get(key) is not value:
                    return f"{name}.{key}"
        return None

    def _note(self, namespace: Any, before: list[object], _: list[object]) -> bool:
        self._at_start.setdefault(self._names[id(namespace)], dict(entries(before)))
        return True
