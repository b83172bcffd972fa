"""What the devices that run firmware share: what it can take, and who is blamed for a failure."""

import dataclasses
from collections.abc import Callable, Sequence

from fvp.corstone.log import Fault, SimulationError
from fvp.corstone.simulator import Simulation
from harness.core.values import Spec, Value, Values
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Execution, Job
from harness.programs.flatbuffer import FormatError
from harness.programs.program import Method
from harness.programs.pte import read_methods
from harness.targets.devices.emulator import Emulator

# Firmware that the user built has the kernels, the back ends and the pools that its build chose.
VERDICTS = {
    Fault.CONFIG_MISMATCH: Verdict.INFRA_ERROR,
    Fault.HARD_FAULT: Verdict.CRASH,
    Fault.MISSING_OPERATOR: Verdict.INFRA_ERROR,
    Fault.MISSING_BACKEND: Verdict.INFRA_ERROR,
    Fault.POOL_EXHAUSTED: Verdict.INFRA_ERROR,
    Fault.BAD_FILES: Verdict.INFRA_ERROR,
    Fault.REFUSED: Verdict.RUNTIME_ERROR,
    Fault.REFUSED_BY_OLDER_RUNTIME: Verdict.RUNTIME_ERROR,
    Fault.FAILED_CHECK: Verdict.CRASH,
    Fault.FAILED_CHECK_IN_OLDER_RUNTIME: Verdict.CRASH,
    Fault.TIME_LIMIT: Verdict.TIMEOUT,
    Fault.INCOMPLETE: Verdict.INFRA_ERROR,
    Fault.BEYOND_FIRMWARE: Verdict.UNSUPPORTED,
}
# Those of Arm's prebuilt firmware are fixed, so they are limits and not something to mend.
PREBUILT_VERDICTS = VERDICTS | {
    Fault.MISSING_OPERATOR: Verdict.UNSUPPORTED,
    Fault.MISSING_BACKEND: Verdict.UNSUPPORTED,
    Fault.POOL_EXHAUSTED: Verdict.DOES_NOT_FIT,
}

# Takes a program, its inputs, the sizes of its outputs and a deadline. Raises SimulationError.
RunOnce = Callable[[bytes, Sequence[bytes], Sequence[int], float], Simulation]


def run_on_firmware(job: Job, run_once: RunOnce, *, prebuilt: bool) -> Execution:
    """Start the firmware afresh for each input set of `job`, through `run_once`. Raises Failure."""
    method = _first_method(job.program)
    if limit := _limit(method) or (prebuilt and _prebuilt_limit(method)):
        raise _beyond_firmware(limit)
    output_sets, runs = [], []
    for number, (inputs, due) in enumerate(zip(job.input_sets, job.output_specs, strict=True)):
        specs = _output_specs(method, due)
        try:
            sizes = [spec.nbytes for spec in specs]
            runs.append(run_once(job.program, _input_bytes(method, inputs), sizes, job.deadline))
        except (SimulationError, Failure) as error:
            failure = error if isinstance(error, Failure) else _failure(error, job, prebuilt)
            failure.note_input_set(number)
            raise failure from None
        output_sets.append(tuple(map(Value, specs, runs[-1].outputs)))
    return Execution(tuple(output_sets), "".join(run.log for run in runs), runs[0].counters)


def _first_method(program: bytes) -> Method:
    try:
        methods = read_methods(program)
    except FormatError as error:
        raise Failure(Verdict.RUNTIME_ERROR, f"The program cannot be read: {error}") from None
    if "forward" not in methods:
        raise Failure(Verdict.RUNTIME_ERROR, "The program has no method `forward`")
    if (first := next(iter(methods))) != "forward":
        raise _beyond_firmware(f"runs only a program's first method, which is `{first}` here")
    return methods["forward"]


def _limit(method: Method) -> str | None:
    if any(value.spec.kind != "tensor" for value in method.outputs):
        return "returns only outputs that are tensors"
    return None


def _prebuilt_limit(method: Method) -> str | None:
    if any(value.spec.kind != "tensor" for value in method.inputs):
        return "sets only inputs that are tensors"
    if any(not value.spec.shape for value in (*method.inputs, *method.outputs)):
        return "stops when it prints the shape of an input or output that has no dimensions"
    if any(call.state_bytes or call.data_keys for call in method.delegate_calls):
        return "is older than delegates that keep state, or keep their weights outside their blob"
    return None


def _input_bytes(method: Method, inputs: Values) -> list[bytes]:
    """Return the inputs as raw memory, once they are known to be what the method takes."""
    taken = method.inputs
    if len(inputs) != len(taken) or any(
        own.spec.kind == "tensor" and not own.admits(value.spec)
        for own, value in zip(taken, inputs, strict=True)
    ):
        takes, got = ", ".join(map(str, taken)), ", ".join(str(value.spec) for value in inputs)
        raise Failure(Verdict.RUNTIME_ERROR, f"The program takes ({takes}), and was given ({got})")
    pairs = list(zip(taken, inputs, strict=True))
    if any(own.dynamic and own.spec.shape != value.spec.shape for own, value in pairs):
        raise _beyond_firmware("takes a dynamic input only at its upper bound")
    return [value.stored_as(own.spec.dim_order).data for own, value in pairs]


def _output_specs(method: Method, due: Sequence[Spec]) -> list[Spec]:
    """Return what the outputs' bare bytes are. The program says so, except for a dynamic shape."""
    specs = [value.spec for value in method.outputs]
    for number, (own, spec) in enumerate(zip(method.outputs, due, strict=False)):
        if own.dynamic and own.admits(spec):
            specs[number] = dataclasses.replace(own.spec, shape=spec.shape)
    return specs


def _beyond_firmware(limit: str) -> Failure:
    return Failure(Verdict.UNSUPPORTED, f"The firmware {limit}. Choose another device")


def _failure(error: SimulationError, job: Job, prebuilt: bool) -> Failure:
    verdict, message = (PREBUILT_VERDICTS if prebuilt else VERDICTS)[error.fault], str(error)
    if error.fault in (Fault.REFUSED_BY_OLDER_RUNTIME, Fault.FAILED_CHECK_IN_OLDER_RUNTIME):
        try:
            Emulator().run(job)
        except Failure as failure:
            message += f"\nThe installed runtime does not run it either: {failure.message}"
            if failure.verdict is Verdict.INFRA_ERROR:
                verdict = failure.verdict
        else:
            verdict = Verdict.UNSUPPORTED
            message += "\nThe installed runtime runs it, so this is a limit of the firmware"
    return Failure(verdict, message, error.log)
