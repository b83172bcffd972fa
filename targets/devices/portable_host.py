"""The device that runs programs on this machine with ExecuTorch's portable kernels."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Execution, Job
from harness.programs.flatbuffer import FormatError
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
        optimized_only, _ = _kernels(binary)
        return [operator_name(name) for name in kernels_of(binary) if name not in optimized_only]

    def run(self, job: Job) -> Execution:
        """Run `job`, unless a method that it calls would use an optimized kernel.

        Raises:
            Failure: It is `unsupported` if the wheel lacks a portable kernel that it needs.
        """
        optimized_only, absent = _kernels(runner_path())
        needed = _needed_kernels(job)
        if names := ", ".join(sorted(needed & optimized_only)):
            message = f"ExecuTorch has no portable kernel for {names}, only an optimized one"
            raise Failure(Verdict.RUNTIME_ERROR, message)
        if names := ", ".join(sorted(needed & absent)):
            message = (
                f"ExecuTorch's wheel has an optimized kernel for {names}, and leaves the portable "
                "one out. Use --device qemu, whose firmware has it, or the target `cpu`"
            )
            raise Failure(Verdict.UNSUPPORTED, message)
        return run_on_host(job, [None] * len(job.input_sets), portable=True)


@functools.cache
def _kernels(runner: Path) -> tuple[frozenset[str], frozenset[str]]:
    """Return the operators that have no portable kernel, and those whose kernel is not here."""
    root = executorch_root()
    assert root is not None
    portable = read_portable_kernels(root)
    others = set(kernels_of(runner)) - portable.operators
    return (
        frozenset(name for name in others if not name.startswith(_QUANTIZED)),
        portable.replaced - set(kernels_of(runner, "--portable")),
    )


def _needed_kernels(job: Job) -> set[str]:
    try:
        methods = read_methods(job.program)
    except FormatError as error:
        raise Failure(Verdict.RUNTIME_ERROR, f"The program cannot be read: {error}") from None
    called = {call.method for call in job.calls} or {"forward"}
    # The runner chooses a method itself if none has the name.
    names = called if called <= methods.keys() else methods
    return {kernel for name in names for kernel in methods[name].kernels}
