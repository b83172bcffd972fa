"""Runs a program on this machine, and passes its delegate calls to a child process."""

import functools
import gc
import os
import sys
import threading
import types
from collections.abc import Iterator, Sequence

from harness.core.changes import ChangeDetector
from harness.core.isolation import Worker
from harness.interfaces.device import Execution, Job
from harness.targets.devices.host import run_on_host
from harness.targets.runner.client import DelegateCall, DelegateHandler


class DelegateWorker(threading.local):
    """A child process that answers delegate calls. Each thread has its own.

    Forking beside torch takes longer than a small case runs, so the child is kept. It is replaced
    when a program fails to run, and when a module is imported or its own code is patched.

    Args:
        name: What messages call the child.
        package: The one whose code answers the calls.
    """

    def __init__(self, name: str, package: str) -> None:
        self._name = name
        self._prefixes = (f"{package}.", f"{__package__}.")
        self._worker: Worker[list[DelegateHandler]] | None = None
        self._code = ChangeDetector([])
        self._parent = os.getpid()

    def run(self, job: Job, handlers: list[DelegateHandler]) -> Execution:
        """Run `job`, with one of `handlers`, which must pickle, for each input set."""
        worker = self._current_worker()

        def forward(number: int, call: DelegateCall) -> Sequence[bytes]:
            return worker.call(functools.partial(_handle, number, call), job.deadline)

        try:
            worker.call(functools.partial(_replace, handlers), job.deadline)
            return run_on_host(job, [functools.partial(forward, n) for n in range(len(handlers))])
        except BaseException:
            worker.close()
            raise

    def _current_worker(self) -> Worker[list[DelegateHandler]]:
        worker = self._worker if self._parent == os.getpid() else None
        if worker is None or not worker.alive or self._code.has_changed():
            self._code = ChangeDetector([sys.modules, *_namespaces(self._prefixes)])
            self._parent = os.getpid()
            worker = self._worker = Worker(self._name, [], keeps_files=False)
        worker.forget_log()
        return worker


def _namespaces(prefixes: tuple[str, ...]) -> Iterator[object]:
    """Yield the dicts of the modules whose names start with `prefixes`, and of their classes."""
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(prefixes) and isinstance(module, types.ModuleType):
            yield vars(module)
            for value in list(vars(module).values()):
                if issubclass(type(value), type) and value.__module__ == name:
                    yield from gc.get_referents(vars(value))


def _replace(handlers: list[DelegateHandler], held: list[DelegateHandler]) -> None:
    held[:] = handlers


def _handle(number: int, call: DelegateCall, handlers: list[DelegateHandler]) -> Sequence[bytes]:
    return handlers[number](call)
