"""Identifies the toolchain as it is in this process's memory, where a test may have patched it."""

import contextlib
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from harness.core.changes import ChangeDetector, are_identical
from harness.core.heavy_imports import heavy_imports
from harness.core.installed import OURS, TOOLCHAIN
from harness.lowering.snapshot import Snapshot

# The rest of torch shows in the exported graph and the eager outputs, which a cache key holds.
_TORCH_PARTS = (
    *("torch.export", "torch._export", "torch._decomp", "torch._refs", "torch._prims"),
    *("torch.fx", "torch.nn", "torch.ao.quantization.fx._decomposed"),
)
_OUR_PARTS = (
    *("harness.graphs", "harness.references", "harness.lowering", "harness.targets.backends"),
    *("harness.judging.rules", "harness.judging.compare"),
)
# Our devices keep state, and import the generated readers of TOSA's schema late.
_NEVER_WATCHED = (*OURS, "tosa")
# The first two change as they watch the others. The last is loaded late, and only by suites.
_UNWATCHED = (__name__, "harness.lowering.preload", "harness.graphs.inputs")


@dataclass(frozen=True)
class ToolchainState:
    """What the toolchain's loaded modules hold.

    Attributes:
        key: Equal in any two processes that would lower alike, given the same files.
        has_foreign_code: Whether it holds a patch, a mock or a plugin's class. The key then says
            nothing about other processes, nor about what that code does.
        is_untouched: Whether only etconform has imported it, and nothing has changed it since.
    """

    key: str
    has_foreign_code: bool
    is_untouched: bool


class _Watcher:
    """Keeps the latest snapshot, and the states that our own imports have led to.

    A process that has yet to import a back end lowers just as one that has. So the state after
    one of our imports is filed under the state before it, and both give the same cache key.
    """

    def __init__(self) -> None:
        self.packages = {*TOOLCHAIN, *_TORCH_PARTS, *_OUR_PARTS}
        self.modules: dict[str, types.ModuleType] = {}
        self.states: dict[str, ToolchainState] = {}
        self._snapshot: Snapshot | None = None
        self._listed_packages: set[str] = set()
        self._listing = ChangeDetector([])

    def snapshot(self) -> Snapshot:
        current = self._snapshot if self._snapshot and self._snapshot.is_current() else None
        if current and self.packages == self._listed_packages and not self._listing.has_changed():
            return current
        modules = self._list_modules()
        if current and are_identical(list(modules.values()), list(self.modules.values())):
            return current
        # Freed first, so that the next one can have its memory.
        self._snapshot = current = None
        with heavy_imports():
            self._snapshot, self.modules = Snapshot(modules, self.packages), modules
        return self._snapshot

    def _list_modules(self) -> dict[str, types.ModuleType]:
        """Return the watched modules, and look out for whatever could add to them."""
        prefixes = tuple(f"{name}." for name in self.packages)
        watched = {
            name: module
            for name, module in list(sys.modules.items())
            if (name == "torch" or f"{name}.".startswith(prefixes)) and name not in _UNWATCHED
        }
        modules = {name: module for name, module in watched.items() if _has_code(module)}
        empty = (getattr(watched[name], "__dict__", {}) for name in watched.keys() - modules)
        self._listing = ChangeDetector([sys.modules, *empty])
        self._listed_packages = set(self.packages)
        return modules


_watcher = _Watcher()


@functools.cache
def _preload_export() -> None:
    """Load torch.export, which is all that a case needs if the cache holds it."""
    with heavy_imports(), torch.random.fork_rng(devices=[]):
        torch.export.export(torch.nn.Linear(1, 1), (torch.zeros(1, 1),))


def toolchain_state(packages: Iterable[str] = ()) -> ToolchainState:
    """Return the state now. `packages` are a target's own, which are watched from here on."""
    # torch's first export changes its modules, and sets a variable that a cache key holds.
    _preload_export()
    _watcher.packages.update(name for name in packages if name not in _NEVER_WATCHED)
    snapshot = _watcher.snapshot()
    unloaded = not any(name.partition(".")[0] in TOOLCHAIN for name in _watcher.modules)
    foreign = snapshot.has_foreign_code
    seen_first = ToolchainState(snapshot.digest, foreign, unloaded and not foreign)
    return _watcher.states.get(snapshot.digest, seen_first)


def is_global_patched() -> bool:
    """Say whether foreign code stands under a module's own name, where an import could copy it."""
    snapshot = _watcher.snapshot()
    return any(
        snapshot.is_foreign(value)
        for module in _watcher.modules.values()
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("__")
    )


@contextlib.contextmanager
def importing_toolchain() -> Iterator[None]:
    """Mark a block that only imports parts of the toolchain, so that the cache key stays."""
    before = toolchain_state()
    with heavy_imports():
        yield
    _watcher.states.setdefault(_watcher.snapshot().digest, before)


def _has_code(module: object) -> bool:
    """Leave out empty packages, which merely looking for a submodule imports."""
    members = getattr(module, "__dict__", {}).items()
    return any(
        not name.startswith("__") and type(value) is not types.ModuleType for name, value in members
    )
