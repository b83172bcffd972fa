"""Loads packages in the fork server, and tells when that could change a run's verdict.

A fresh process imports the toolchain after the project's own set-up, which may set variables, put
another copy on the path, or patch one module before the next copies from it. So the conditions of
the import are kept, and a run that changes them is done again in a fresh process.
"""

import contextlib
import importlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.heavy_imports import heavy_imports
from harness.core.installed import OURS, TOOLCHAIN
from harness.watching.journal import JournalWriter

if TYPE_CHECKING:
    from harness.watching.patches import GlobalNames

# The kinds of thing that a run can ask for.
PLUGIN, PACKAGE, TARGET = "plugin", "package", "target"
_DEADLINE_SECONDS = 900
# Native libraries read these as they load, which Python cannot see.
_NATIVE_VARIABLES = (
    *("ATEN_", "CUDA_", "DNNL_", "MKL_", "NPY_", "OMP_", "ONEDNN_", "OPENBLAS_"),
    *("PYTORCH_", "TORCH_"),
)


class Preloaded:
    """What this process has loaded for its runs. `journal` is told which files that rests on.

    Attributes:
        targets: The names of the targets whose back ends are loaded.
    """

    def __init__(self, journal: JournalWriter) -> None:
        self.targets: set[str] = set()
        self._journal = journal
        self._done: set[str] = set()
        self._at_start = set(sys.modules).difference(OURS)
        self._threads: int | None = None
        self._packages: list[Any] = []
        self._variables: set[str] = set()
        self._locations: dict[str, set[object]] = {}
        self._globals: GlobalNames | None = None

    def load(self, wanted: str | None) -> bool:
        """Load what the file `wanted` lists, as lines of a kind and a name. Say if that worked."""
        if wanted is None or not Path(wanted).exists():
            return True
        lines = Path(wanted).read_text().split("\n")[:-1]
        if not (new := [line for line in dict.fromkeys(lines) if line not in self._done]):
            return True
        self._done.update(new)
        try:
            with _importing():
                for kind, name in (line.split(" ", 1) for line in new):
                    self._load(kind, name)
                self._record_conditions()
        except (Exception, SystemExit):
            # A fresh process meets the same error, and pytest reports it there.
            return False
        return True

    def is_current(self) -> bool:
        """Say whether the toolchain's files are still those that the lowering cache has stamped."""
        return all(package.unchanged() for package in self._packages)

    def start_run(self) -> None:
        """In a new fork, undo what a fresh process would not inherit, and look out for patches."""
        importlib.invalidate_caches()
        if self._globals is not None:
            self._globals.start_run()
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        if self._threads is not None:
            sys.modules["torch"].set_num_threads(self._threads)
            sys.modules["torch"].default_generator.seed()
        else:
            # The project may have a `harness` of its own.
            for name in [name for name in sys.modules if name.partition(".")[0] in OURS]:
                del sys.modules[name]

    def has_read(self, variable: str) -> bool:
        """Say whether loading the toolchain may have read the environment variable."""
        is_native = self._threads is not None and variable.startswith(_NATIVE_VARIABLES)
        return is_native or (variable in self._variables and not variable.startswith("PYTEST_"))

    def shadowed_package(self) -> str | None:
        """Return a loaded package that `sys.path` would now find somewhere else, or None."""
        moved = (name for name, known in self._locations.items() if _location(name) not in known)
        return next(moved, None)

    def patched_name(self) -> str | None:
        """Return a global name of the toolchain's that has been given another value, or None."""
        return None if self._globals is None else self._globals.patched_name()

    def _load(self, kind: str, name: str) -> None:
        if kind == PLUGIN:
            importlib.import_module(name)
            return
        with _recording_variables(self._variables):
            if self._threads is None:
                self._load_torch()
            if kind == TARGET:
                self._load_target(name)
            elif name not in sys.modules:
                from harness.lowering.toolchain_state import importing_toolchain

                with importing_toolchain():
                    importlib.import_module(name)

    def _load_torch(self) -> None:
        import torch

        self._threads = torch.get_num_threads()
        # OpenMP's threads do not survive a fork, so none may start here.
        torch.set_num_threads(1)
        import harness.judging.bundle_files
        import harness.plugin
        import harness.results.expectations
        import harness.testing.cases
        import harness.testing.tester  # noqa: F401
        from harness.core.toolchain import toolchain
        from harness.lowering.toolchain_state import toolchain_state

        # Its first call changes torch in memory, after which a run would walk the toolchain again.
        torch.manual_seed(torch.initial_seed())
        toolchain_state()
        toolchain()

    def _load_target(self, name: str) -> None:
        """Take the steps of a case's `Session`, so that the cache's keys are a fresh process's."""
        from harness.core.toolchain_files import package
        from harness.interfaces.registry import load_target, target_names
        from harness.lowering.cache import lowering_packages
        from harness.lowering.preload import preload_devices, preload_toolchain
        from harness.lowering.toolchain_state import toolchain_state

        # A test may build a target of its own.
        if name not in target_names() or (target := load_target(name, None)).missing():
            return
        toolchain_state(target.lowered_by or ())
        preload_devices(target)
        preload_toolchain(target)
        self.targets.add(name)
        for files in map(package, lowering_packages(target)):
            if files not in self._packages:
                self._packages.append(files)
                self._journal.add_files(files.paths())

    def _record_conditions(self) -> None:
        watched = (*TOOLCHAIN, "torch")
        if names := [name for name in sys.modules if name.partition(".")[0] in watched]:
            # It imports NumPy, which only a project that uses torch should find loaded.
            from harness.watching.patches import GlobalNames

            self._globals = GlobalNames(names)
        loaded = {
            name: module for name, module in sys.modules.items() if name not in self._at_start
        }
        plugin_packages = _plugin_packages()
        for name, module in loaded.items():
            top = name.partition(".")[0]
            if name == top and (top not in OURS or self._threads is not None):
                file = getattr(module, "__dict__", {}).get("__file__")
                self._locations[name] = {_location(name), file and Path(file).resolve()}
            if top in plugin_packages and "PYTEST_DONT_REWRITE" not in (module.__doc__ or ""):
                # pytest would warn that it is too late to rewrite this module's assertions.
                module.__doc__ = f"{module.__doc__ or ''}\nPYTEST_DONT_REWRITE"


def _location(name: str) -> object:
    """Return the file, or a namespace package's folders, at which `sys.path` has `name`."""
    if (spec := PathFinder.find_spec(name)) is None:
        return None
    if spec.origin is None:
        return tuple(dict.fromkeys(spec.submodule_search_locations or ()))
    return Path(spec.origin).resolve()


def _plugin_packages() -> set[str]:
    """Return the top-level names of the distributions that have a pytest plugin."""
    owners = (point.dist for point in entry_points(group="pytest11") if point.dist)
    names = {file.parts[0].removesuffix(".py") for owner in owners for file in owner.files or ()}
    return names.difference(OURS)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """Import quietly, and end this process if that hangs."""
    # Under pytest the root logger has a handler, so ExecuTorch's `basicConfig` does nothing.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    signal.alarm(_DEADLINE_SECONDS)
    try:
        with heavy_imports():
            yield
    finally:
        signal.alarm(0)
        logging.root.removeHandler(handler)
        # Each fork would print it again.
        sys.stdout.flush()


@contextlib.contextmanager
def _recording_variables(names: set[str]) -> Iterator[None]:
    """Add to `names` each environment variable that Python code looks up."""
    encode = os.environ.encodekey

    def record(name: str) -> str:
        names.add(name)
        return encode(name)

    os.environ.encodekey = record
    try:
        yield
    finally:
        os.environ.encodekey = encode
