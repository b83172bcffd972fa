"""Devices that run programs on this machine, through the C++ runner."""

import platform
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from fvp.process import run_process
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device, DeviceKind, Execution, Job
from harness.programs.program import BUILT_IN_KERNELS
from harness.targets.runner.build import file_sha256, missing_tools, runner_path
from harness.targets.runner.client import DelegateHandler, Runner

_LISTING_DEADLINE = 60.0
# The runtime may log among the names.
_KERNEL = re.compile(r"\w+::[\w.]+")
# A runner for each thread: it serves one program at a time, and dies with the thread that made it.
_local = threading.local()


class Host(Device):
    """Runs a program with ExecuTorch's C++ runtime on this machine."""

    name = "host"
    runs_scenarios = True
    loads_data = True

    @property
    def kind(self) -> DeviceKind:
        """Return `host`."""
        return DeviceKind.HOST

    @property
    def identity(self) -> Mapping[str, str]:
        """Return this machine's system and architecture, and the runner's hash."""
        identity = {"os": platform.system(), "machine": platform.machine()}
        runner: Runner | None = getattr(_local, "runner", None)
        return identity | ({"runner_sha256": file_sha256(runner.binary)} if runner else {})

    def missing(self) -> str | None:
        """Return what is lacking to build the runner, or None."""
        return missing_tools()

    def self_test(self) -> str | None:
        """Build the runner if need be, and return why that failed, or None."""
        try:
            runner_path()
        except Failure as failure:
            return failure.message
        return None

    def describe(self) -> str:
        """Return a line that names this machine's system and architecture."""
        return f"ExecuTorch's runtime on {platform.system()} {platform.machine()}"

    def linked_kernels(self) -> Sequence[str]:
        """Ask the runner for its kernels, without the runtime's built-in ones. Raises Failure."""
        return [operator_name(kernel) for kernel in kernels_of(runner_path())]

    def run(self, job: Job) -> Execution:
        """Run `job`, whose delegates must all be linked into the runner. Raises Failure."""
        return run_on_host(job, [None] * len(job.input_sets))


def kernels_of(runner: Path, *options: str) -> list[str]:
    """Return the kernels that `runner` lists, without the built-in ones. Raises Failure."""
    finished = run_process([runner, "--kernels", *options], _LISTING_DEADLINE)
    if finished.status != 0:
        raise Failure(Verdict.INFRA_ERROR, "The runner did not list its kernels")
    names = (line for line in finished.output.splitlines() if _KERNEL.fullmatch(line))
    return [name for name in names if not name.startswith(BUILT_IN_KERNELS)]


def operator_name(kernel: str) -> str:
    """Return the name that a kernel such as `aten::add.out` has in a graph."""
    return kernel.replace("::", ".") + ("" if "." in kernel else ".default")


def run_on_host(
    job: Job, handlers: Sequence[DelegateHandler | None], *, portable: bool = False
) -> Execution:
    """Run `job` in this thread's runner, with one of `handlers` for each input set.

    With `portable`, the runner prefers a portable kernel wherever it has both kinds.
    """
    runner = _shared_runner(("--portable",) if portable else ())
    runner.load(job.program, job.deadline, job.data)
    output_sets = []
    for number, (inputs, handler) in enumerate(zip(job.input_sets, handlers, strict=True)):
        call = job.calls[number] if job.calls else None
        try:
            output_sets.append(runner.run(inputs, handler, job.deadline, call))
        except Failure as failure:
            failure.note_input_set(number)
            raise
    return Execution(tuple(output_sets), runner.log)


def _shared_runner(options: tuple[str, ...] = ()) -> Runner:
    runner: Runner | None = getattr(_local, "runner", None)
    if runner is None or not runner.usable or runner.options != options:
        runner = _local.runner = Runner(runner_path(), *options)
    return runner
