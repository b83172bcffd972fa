"""How each runner is called, what it leaves behind, and what its exit means."""

import re
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from harness.core.isolation import died
from harness.core.stored import parse_json
from harness.core.values import NO_DATA, Spec, Value, Values
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Job
from harness.targets.boards import jobs
from harness.targets.boards.faults import BoardFault, Unfit, last_lines
from harness.targets.boards.scripts import OUTPUTS

_RECORD = "outputs.json"
_SIGNALLED = 128
# etconform's runner lacks a library or the memory that the program needs.
_UNEQUIPPED = 3
# Linux's numbers. These come from outside the runner: a shutdown, a full disk, no memory left.
_OUTSIDE_SIGNALS = {1: "SIGHUP", 9: "SIGKILL", 15: "SIGTERM", 25: "SIGXFSZ"}
_RIG_MARKERS = {
    "Failed to load enn api library": "Check that the board has Samsung's NPU driver",
    "Enn initialize failed": "Check that this user may use the NPU, or reboot the board",
    "EnnInitialize failed": "Check that this user may use the NPU, or reboot the board",
    "Enn Deinitialize failed": "Reboot the board",
    "Directory or have no visit permission": "Check that `folder` can be written",
    "Backend EnnBackend is not registered": "Build it against an ExecuTorch that has ENN",
    "Backend XnnpackBackend is not registered": "Build it against an ExecuTorch that has XNNPACK",
    "CANNOT LINK EXECUTABLE": "Build the runner for this board",
}
_SAMSUNG_REFUSALS = (
    "failed with status",
    "Failed to parse model file",
    "EnnExecuteModel Failed",
    "Given inputs size is invalid",
    "Failed to load Enn model from buffer",
)
_MISSING_KERNEL = "Missing operator"
# What Samsung's runner says when it lacks something that a sound program may need.
_SAMSUNG_LACKS = {
    _MISSING_KERNEL: "was built without a kernel that the program calls",
    "Memory allocation failed": "has too small a pool for this program's method",
    "Failed to allocate buffers for model_id": "found too little memory for the NPU's buffers",
}
_SCALAR_TYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    # The rest differ from PyTorch's names in letter case alone.
}


class Dialect(ABC):
    """The command line, output files and exit statuses of one kind of runner."""

    binary: str
    # Text that fails a run wherever it stands in the log, and so must survive shortening.
    signs: tuple[str, ...] = tuple(_RIG_MARKERS)

    def require(self, job: Job | None, delegate: str | None) -> None:  # noqa: B027 - optional
        """Raise Unfit if this runner lacks `delegate`, or Failure if it cannot take `job`."""

    @abstractmethod
    def arguments(self, job: Job, scenario: Sequence[int]) -> list[str]:
        """Return the arguments that run the input sets numbered `scenario`, on one load."""

    @abstractmethod
    def outputs(self, files: Mapping[str, bytes], specs: Sequence[Spec]) -> Values:
        """Read the outputs, expected as `specs`, from a run's `files`. Raises BoardFault."""

    @abstractmethod
    def _refused(self, status: int, log: str) -> bool:
        """Return whether the runtime would not load or run the program."""

    @abstractmethod
    def _lacks(self, status: int, log: str) -> str | None:
        """Return what this build of the runner lacks for the program, with the remedy."""

    def check_exit(self, status: int, log: str) -> None:
        """Raise Failure if this program did not run, and BoardFault if no other would either."""
        for marker, remedy in _RIG_MARKERS.items():
            if marker in log:
                raise BoardFault("broken", f"the runner said '{marker}'. {remedy}", log)
        if lacking := self._lacks(status, log):
            raise Failure(Verdict.INFRA_ERROR, lacking, log)
        if self._refused(status, log):
            errors = [line for line in log.splitlines() if line.startswith(("E ", "F "))][:5]
            lines = dict.fromkeys([*log.strip().splitlines()[-1:], *errors])
            raise Failure(Verdict.RUNTIME_ERROR, "\n".join(lines), log)
        number = status - _SIGNALLED
        if number in _OUTSIDE_SIGNALS:
            text = f"the runner got {_OUTSIDE_SIGNALS[number]}, as when a board shuts down or runs"
            raise BoardFault("dropped", f"{text} out of memory or disk", log)
        if 0 < number < signal.NSIG:
            raise Failure(Verdict.CRASH, died("The runner", -number, log), log)
        if status != 0:
            raise BoardFault(
                "broken",
                f"the runner exited with status {status}: {last_lines(log).rstrip('.')}. "
                "Check that it is up to date and was built for this board, and that `folder` "
                "allows programs to run",
                log,
            )


class Etconform(Dialect):
    """The dialect of etconform's own runner."""

    binary = "etconform_runner"

    def arguments(self, job: Job, scenario: Sequence[int]) -> list[str]:
        """Return the arguments: the program, each call in turn, then the data files."""
        words = ["--program", jobs.PROGRAM]
        for number in scenario:
            if number != scenario[0]:
                words.append("--then")
            words += ["--outputs", f"{OUTPUTS}/{number}"]
            if job.calls:
                words += ["--method", job.calls[number].method]
            files = jobs.input_files(job, number)
            for file, value in zip(files, job.input_sets[number], strict=True):
                words += ["--input", file]
                if value.spec.kind == "tensor" and value.spec.shape:
                    words += ["--shape", ",".join(map(str, value.spec.shape))]
        for file in jobs.data_files(job):
            words += ["--data", file]
        return words

    def outputs(self, files: Mapping[str, bytes], specs: Sequence[Spec]) -> Values:
        """Read the outputs with the dtypes and shapes that the runner recorded for them."""
        try:
            entries = parse_json(files[_RECORD], Path(_RECORD), "Run again")["outputs"]
            return tuple(
                _value(entry, files[f"{number}.bin"]) for number, entry in enumerate(entries)
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BoardFault("broken", f"the runner's outputs are incomplete: {error}") from None

    def _refused(self, status: int, log: str) -> bool:
        # A loader that cannot start the runner exits with 1 as well.
        return status == 1 and f"{self.binary}: " in log and "(required by" not in log

    def _lacks(self, status: int, log: str) -> str | None:
        _, said, reason = log.rpartition(f"{self.binary}: ")
        return reason.strip() if status == _UNEQUIPPED and said else None


def _value(entry: Mapping[str, Any] | None, data: bytes) -> Value:
    if entry is None:
        return NO_DATA
    dtype = _SCALAR_TYPES.get(entry["dtype"], entry["dtype"].lower())
    kind: Literal["scalar", "tensor"] = "scalar" if entry["scalar"] else "tensor"
    spec = Spec(dtype, tuple(entry["shape"]), tuple(entry["dim_order"]), kind)
    if len(data) != spec.nbytes:
        raise ValueError(f"{spec} came with {len(data)} bytes")
    return Value(spec, data)


class Samsung(Dialect):
    """The dialect of the runner that comes with Samsung's back end."""

    binary = "enn_executor_runner"
    signs = (*_RIG_MARKERS, *_SAMSUNG_REFUSALS, *_SAMSUNG_LACKS)

    def require(self, job: Job | None, delegate: str | None) -> None:
        """Refuse anything but single calls of a stateless ENN program, on fixed shapes."""
        if delegate != "enn":
            text = f"{self.binary} lacks XNNPACK and the quantized kernels. Name etconform's runner"
            raise Unfit("unfit", text)
        if job is not None and (limit := self._limit(job)):
            raise Failure(Verdict.UNSUPPORTED, f"{self.binary} {limit}. Use etconform's runner")

    def _limit(self, job: Job) -> str | None:
        """Return the limit of this runner that `job` goes beyond, if any."""
        if job.data:
            return "cannot load weights from a .ptd file"
        if any(call.continues for call in job.calls):
            return "makes one call for each load, so it cannot run this case's calls"
        methods = jobs.methods_of(job)
        first = next(iter(methods), "forward")
        if any(name != first for name in jobs.method_names(job, methods)):
            return f"calls only a program's first method, which is '{first}'"
        if methods and methods[first].is_stateful:
            return "may execute the method twice, which changes what a program with state returns"
        inputs = [tuple(value.spec for value in values) for values in job.input_sets]
        if any(spec.kind != "tensor" for specs in (*inputs, *job.output_specs) for spec in specs):
            return "takes and gives only tensors"
        return "takes inputs of one shape only" if len(set(inputs)) > 1 else None

    def arguments(self, job: Job, scenario: Sequence[int]) -> list[str]:
        """Return the arguments for a scenario of one call, with all its input files in one word."""
        (number,) = scenario
        files = " ".join(jobs.input_files(job, number))
        return ["--model", jobs.PROGRAM, "--input", files, "--output_path", f"{OUTPUTS}/{number}"]

    def outputs(self, files: Mapping[str, bytes], specs: Sequence[Spec]) -> Values:
        """Label the output files with `specs`. The judge checks their count and sizes."""
        names = [f"output_{number}.bin" for number in range(len(files))]
        if not files or set(names) != set(files):
            raise BoardFault("broken", f"the runner left these outputs: {sorted(files)}")
        return tuple(
            Value(specs[min(number, len(specs) - 1)], files[name])
            for number, name in enumerate(names)
        )

    def _refused(self, status: int, log: str) -> bool:
        # It aborts on every error, and overlooks one in any run but its last.
        return any(marker in log for marker in _SAMSUNG_REFUSALS)

    def _lacks(self, status: int, log: str) -> str | None:
        # Only its log tells. Which kernels it has depends on how, and when, it was built.
        lack = next((text for sign, text in _SAMSUNG_LACKS.items() if sign in log), None)
        if kernels := dict.fromkeys(re.findall(rf"{_MISSING_KERNEL}: \[\d+\] (\S+)", log)):
            lack = f"was built without {', '.join(kernels)}"
        return lack and f"{self.binary} {lack}, so the program may be sound. Try etconform's runner"


DIALECTS = (Etconform(), Samsung())
