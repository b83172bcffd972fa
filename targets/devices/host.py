"""Devices that run programs on this machine, through the C++ runner."""

import contextlib
import functools
import platform
import threading
from collections.abc import Callable, Mapping, Sequence

from harness.core.isolation import Worker
from harness.core.verdicts import Failure
from harness.interfaces.device import Device, DeviceKind, Execution, Job
from harness.targets.digests import file_sha256
from harness.targets.runner.build import missing_tools, runner_path
from harness.targets.runner.client import DelegateCall, DelegateHandler, Runner

# A runner for each thread: it serves one program at a time, and dies with the thread that made it.
_local = threading.local()


class Host(Device):
    name = "host"

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind.HOST

    @property
    def identity(self) -> Mapping[str, str]:
        identity = {"os": platform.system(), "machine": platform.machine()}
        runner: Runner | None = getattr(_local, "runner", None)
        return identity | ({"runner_sha256": file_sha256(runner.binary)} if runner else {})

    def missing(self) -> str | None:
        return missing_tools()

    def self_test(self) -> str | None:
        try:
            runner_path()
        except Failure as failure:
            return failure.message
        return None

    def describe(self) -> str:
        return f"ExecuTorch's runtime on {platform.system()} {platform.machine()}"

    def run(self, job: Job) -> Execution:
        return run_on_host(job, [None] * len(job.input_sets))


def run_with_delegate(
    job: Job, name: str, make_handler: Callable[[], DelegateHandler]
) -> Execution:
    """Answers delegate calls in a child process. Each input set gets a new handler."""
    handlers = [make_handler() for _ in job.input_sets]
    with contextlib.closing(Worker(name, handlers)) as worker:
        return run_with_worker(job, worker)


def run_with_worker(job: Job, worker: Worker[list[DelegateHandler]]) -> Execution:
    """The worker holds a handler for each input set."""

    def forward(number: int, call: DelegateCall) -> Sequence[bytes]:
        return worker.call(functools.partial(_handle, number, call), job.deadline)

    return run_on_host(job, [functools.partial(forward, n) for n in range(len(job.input_sets))])


def run_on_host(job: Job, handlers: Sequence[DelegateHandler | None]) -> Execution:
    runner = _shared_runner()
    runner.load(job.program, job.deadline)
    output_sets = []
    for number, (inputs, handler) in enumerate(zip(job.input_sets, handlers, strict=True)):
        try:
            output_sets.append(runner.run(inputs, handler, job.deadline))
        except Failure as failure:
            if number:
                failure.message += f"\nThis was input set {number}; those before it ran."
            raise
    return Execution(tuple(output_sets), runner.log)


def _shared_runner() -> Runner:
    runner: Runner | None = getattr(_local, "runner", None)
    if runner is None or not runner.usable:
        runner = _local.runner = Runner(runner_path())
    return runner


def _handle(number: int, call: DelegateCall, handlers: list[DelegateHandler]) -> Sequence[bytes]:
    return handlers[number](call)
