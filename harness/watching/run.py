"""One run of a watch: pytest in a fork of the server, with a plugin that reports back."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Generator
from io import FileIO
from multiprocessing.connection import Connection
from typing import Any

import pytest

from harness.core.installed import TARGET_EVENT, in_site_packages
from harness.watching import journal
from harness.watching.messages import Ending, Request
from harness.watching.preloaded import PACKAGE, PLUGIN, TARGET, Preloaded

_WORTH_LOADING = ("torch", "executorch.exir")


def run_pytest(request: Request, loaded: Preloaded, answer: Connection) -> int:
    """Run pytest as its own command would, send the Ending to `answer`, and return the status."""
    loaded.start_run()
    sys.argv = ["pytest", *request.arguments]
    status = pytest.main(request.arguments, [_WatchPlugin(request, loaded, answer)])
    _send(answer, Ending(has_finished=True))
    return int(status)


def _send(answer: Connection, ending: Ending) -> None:
    # The class does not pickle once the run has imported a `harness` of its own.
    answer.send(tuple(ending))


class _WatchPlugin:
    """Puts failures first, lists what is worth loading, and stops an unsound run."""

    def __init__(self, request: Request, loaded: Preloaded, answer: Connection) -> None:
        self._request = request
        self._loaded = loaded
        self._answer = answer
        self._wanted: set[tuple[str, str]] = set()
        self._needs_fresh_process: str | None = None
        journal.listen(("import", TARGET_EVENT, "os.putenv", "os.unsetenv"), self._on_event)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Generator[None, None, None]:
        plugins = early_config.pluginmanager
        if plugins.has_plugin("cacheprovider"):
            args.insert(0, "--failed-first")
            # xdist's workers read the command line from here.
            given = early_config.invocation_params
            early_config.invocation_params = dataclasses.replace(
                given, args=("--failed-first", *given.args)
            )
        for plugin, _ in plugins.list_plugin_distinfo():
            if inspect.ismodule(plugin) and in_site_packages(plugin.__file__ or ""):
                self._want(PLUGIN, plugin.__name__)
        try:
            yield
        finally:
            self._check_path()
            self._stop_if_unsound()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """Have a worker on this machine add to the run's journal."""
        if gateway.spec.popen and not gateway.spec.via:
            start = f"JournalWriter({self._request.journal!r})"
            gateway.remote_exec(f"{inspect.getsource(journal)}\n{start}").waitclose()

    def pytest_collection_finish(self) -> None:
        self._check_path()
        self._check_patches()
        self._stop_if_unsound()

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if self._needs_fresh_process:
            item.session.shouldstop = True

    # After the fixtures' teardown, and before the closing line.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._check_path()
        self._stop_if_unsound()

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import":
            for package in _WORTH_LOADING:
                if arguments[0].startswith(f"{package}."):
                    self._want(PACKAGE, package)
        elif event == TARGET_EVENT and (TARGET, arguments[0]) not in self._wanted:
            # This is when a fresh process would load the target's back end.
            if arguments[0] in self._loaded.targets:
                self._check_path()
                self._check_patches()
            self._want(TARGET, arguments[0])
        elif event in ("os.putenv", "os.unsetenv"):
            self._check_variable(*map(os.fsdecode, arguments))

    def _want(self, kind: str, name: str) -> None:
        if (kind, name) not in self._wanted:
            self._wanted.add((kind, name))
            if self._request.wanted is not None:
                with FileIO(self._request.wanted, "a") as wanted:
                    wanted.write(f"{kind} {name}\n".encode())

    def _check_variable(self, name: str, value: str | None = None) -> None:
        used = {target for kind, target in self._wanted if kind == TARGET}
        would_be_loaded = bool(used) and used >= self._loaded.targets
        if not would_be_loaded and value != os.environ.get(name) and self._loaded.has_read(name):
            self._needs_fresh_process = f"The tests set {name}, which is read during imports"

    def _check_path(self) -> None:
        if name := self._loaded.shadowed_package():
            self._needs_fresh_process = f"The tests put another '{name}' on the import path"

    def _check_patches(self) -> None:
        if name := self._loaded.patched_name():
            self._needs_fresh_process = f"The tests replace {name}, which an import could copy"

    def _stop_if_unsound(self) -> None:
        if self._needs_fresh_process:
            _send(self._answer, Ending(needs_fresh_process=self._needs_fresh_process))
            os._exit(0)
