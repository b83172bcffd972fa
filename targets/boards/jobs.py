"""What a board's runner needs to know of a job: its scenarios, its files, and whether it fits."""

import contextlib
import re
from collections.abc import Mapping

from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Job
from harness.programs.flatbuffer import FormatError
from harness.programs.program import Method
from harness.programs.pte import read_methods

PROGRAM = "program.pte"


def scenarios(job: Job) -> list[list[int]]:
    """Return the numbers of the input sets of each scenario, which one process must run."""
    found: list[list[int]] = []
    for number in range(len(job.input_sets)):
        if not (found and job.calls and job.calls[number].continues):
            found.append([])
        found[-1].append(number)
    return found


def data_files(job: Job) -> dict[str, bytes]:
    """Return the job's .ptd files, under names that any transport can carry."""
    return {
        f"data_{number}_{re.sub('[^A-Za-z0-9_]', '_', name)[:64]}.ptd": content
        for number, (name, content) in enumerate(job.data.items())
    }


def input_files(job: Job, number: int) -> dict[str, bytes]:
    """Return the files of input set `number`, by name."""
    inputs = enumerate(job.input_sets[number])
    return {f"input_{number}_{place}.bin": value.data for place, value in inputs}


def methods_of(job: Job) -> Mapping[str, Method]:
    """Return the program's methods, or none if it cannot be read: the runtime will say why."""
    with contextlib.suppress(FormatError):
        return read_methods(job.program)
    return {}


def method_names(job: Job, methods: Mapping[str, Method]) -> list[str]:
    """Return the method that each input set is for, given the program's `methods`."""
    default = "forward" if "forward" in methods else next(iter(methods), "forward")
    return [call.method for call in job.calls] or [default] * len(job.input_sets)


def require_fitting_inputs(job: Job) -> None:
    """Raise Failure for an unknown method, or for inputs that their method does not take.

    A board's runner gets raw files, so it would take int32 bytes for float32 ones.
    """
    if not (methods := methods_of(job)):
        return
    for number, name in enumerate(method_names(job, methods)):
        if problem := _misfit(job, number, name, methods):
            failure = Failure(Verdict.RUNTIME_ERROR, f"In input set {number}, {problem}")
            failure.input_set = number
            raise failure


def _misfit(job: Job, number: int, name: str, methods: Mapping[str, Method]) -> str | None:
    if name not in methods:
        return f"the program has no method '{name}'. It has {', '.join(methods)}"
    given, taken = job.input_sets[number], methods[name].inputs
    if len(given) != len(taken):
        return f"the call has {len(given)} inputs, but the method '{name}' takes {len(taken)}"
    for place, (value, wanted) in enumerate(zip(given, taken, strict=True)):
        if not wanted.admits(value.spec):
            return f"input {place} is {value.spec}, but the method '{name}' takes {wanted}"
    return None
