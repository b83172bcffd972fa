"""The device that runs programs on this machine with ExecuTorch's portable kernels."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Execution, Job
from harness.programs.flatbuffer import FormatError
from harness.programs.program import Method
from harness.programs.pte import read_methods
from harness.targets.devices.host import Host, kernels_of, operator_name, run_on_host
from harness.targets.runner.build import executorch_root, runner_path
from harness.targets.runner.portable_kernels import read_portable_kernels

_QUANTIZED = "quantized_decomposed::"


class PortableHost(Host):
    """Runs a program with portable and quantized kernels alone, or refuses it."""

    @property
    def identity(self) -> Mapping[str, str]:
        """Return the host's identity, and which kernels run."""
        return {**super().identity, "kernels": "portable"}

    def self_test(self) -> str | None:
        """Build the runner and read the wheel's kernels, and return why that failed, or None."""
        try:
            _kernels(runner_path())
        except Failure as failure:
            return failure.message
        return None

    def describe(self) -> str:
        """Return a line that names this machine, and says what the wheel lacks."""
        return f"{super().describe()}, with those of the portable kernels that its wheel holds"

    def linked_kernels(self) -> Sequence[str]:
        """Return the runner's operators, less those that have only an optimized kernel."""
        binary = runner_path()
        optimized_only = _kernels(binary).optimized_only
        return [operator_name(name) for name in kernels_of(binary) if name not in optimized_only]

    def runs_like_python_runtime(self, program: bytes) -> bool:
        """Say whether `program` has no operator for which that runtime has an optimized kernel."""
        kernels = _kernels(runner_path())
        optimized = kernels.optimized_only | kernels.replaced
        return not any(method.kernels & optimized for method in _methods(program).values())

    def run(self, job: Job) -> Execution:
        """Run `job`, unless a method that it calls would use an optimized kernel.

        Raises:
            Failure: It is `unsupported` if the wheel lacks a portable kernel that it needs.
        """
        kernels, needed = _kernels(runner_path()), _needed_kernels(job)
        if names := ", ".join(sorted(needed & kernels.optimized_only)):
            message = f"ExecuTorch has no portable kernel for {names}, only an optimized one"
            raise Failure(Verdict.RUNTIME_ERROR, message)
        if names := ", ".join(sorted(needed & kernels.absent)):
            message = (
                f"ExecuTorch's wheel has an optimized kernel for {names}, and leaves the portable "
                "one out. Use --device qemu for the portable kernel, or the target `cpu`"
            )
            raise Failure(Verdict.UNSUPPORTED, message)
        return run_on_host(job, [None] * len(job.input_sets), portable=True)


class _Optimized(NamedTuple):
    """The operators for which a runner registers an optimized kernel."""

    # ExecuTorch has no portable kernel for these.
    optimized_only: frozenset[str]
    # It has one for these.
    replaced: frozenset[str]
    # Those of them whose portable kernel the runner lacks.
    absent: frozenset[str]


@functools.cache
def _kernels(runner: Path) -> _Optimized:
    root = executorch_root()
    assert root is not None
    portable = read_portable_kernels(root)
    others = set(kernels_of(runner)) - portable.operators
    return _Optimized(
        frozenset(name for name in others if not name.startswith(_QUANTIZED)),
        portable.replaced,
        portable.replaced - set(kernels_of(runner, "--portable")),
    )


def _methods(program: bytes) -> Mapping[str, Method]:
    try:
        return read_methods(program)
    except FormatError as error:
        raise Failure(Verdict.RUNTIME_ERROR, f"The program cannot be read: {error}") from None


def _needed_kernels(job: Job) -> set[str]:
    methods = _methods(job.program)
    called = {call.method for call in job.calls} or {"forward"}
    # Without a `forward`, the runner chooses a method itself.
    names = called if called <= methods.keys() else methods
    return {kernel for name in names for kernel in methods[name].kernels}
