"""Hands a bundle's program to a device, and turns whatever goes wrong into a Failure."""

import dataclasses
import traceback

from harness.core.logs import shortened
from harness.core.settings import mixed_seed
from harness.core.values import Value, Values
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device, Execution, Job, JobCall
from harness.judging.bundle import Bundle, Reference

_MAX_MESSAGE_LENGTH = 16_384


def job_of(bundle: Bundle, deadline: float) -> Job:
    """Return what a device is given of `bundle`."""
    calls = tuple(JobCall(input_set.method, input_set.continues) for input_set in bundle.sets)
    return Job(
        bundle.program,
        tuple(tuple(map(Value.in_memory, input_set.inputs)) for input_set in bundle.sets),
        tuple(tuple(value.spec for value in input_set.expected) for input_set in bundle.sets),
        mixed_seed(bundle.provenance.seed, bundle.program_sha256),
        deadline,
        calls if any(call != JobCall() for call in calls) else (),
        bundle.data,
    )


def execute(bundle: Bundle, device: Device, deadline: float) -> Execution:
    """Run the bundle's program on `device`. The log that comes back is within the limit.

    Raises:
        Failure: Whatever went wrong in the device, even in a vendor's own code.
        MemoryError: This process has too little memory, which says nothing of the device.
    """
    job = job_of(bundle, deadline)
    _require_abilities(job, device)
    try:
        if absent := device.missing():
            raise Failure(Verdict.NOT_RUN, f"The device '{device.name}' is not ready: {absent}")
        execution = device.run(job)
        return dataclasses.replace(execution, log=shortened(execution.log))
    except Failure as failure:
        failure.message = shortened(failure.message, _MAX_MESSAGE_LENGTH)
        failure.log = shortened(failure.log)
        raise
    except MemoryError:
        raise
    except Exception as error:
        message = f"The device '{device.name}' failed with {type(error).__name__}: {error}"
        message = shortened(message, _MAX_MESSAGE_LENGTH)
        raise Failure(Verdict.INFRA_ERROR, message, shortened(traceback.format_exc())) from error


def execute_well_formed(bundle: Bundle, device: Device, deadline: float) -> tuple[Values, ...]:
    """Run a program whose outputs are computed with, and return them in the expected layouts.

    Raises:
        Failure: It did not run, or its outputs are not of the expected number, types and shapes.
    """
    output_sets = execute(bundle, device, deadline).output_sets
    found, wanted = (
        [[(own.spec.dtype, own.spec.shape, len(own.data)) for own in values] for values in sets]
        for sets in (output_sets, [given.expected for given in bundle.sets])
    )
    if found != wanted:
        raise Failure(Verdict.RUNTIME_ERROR, "The outputs are wrong in number, type or shape")
    return tuple(
        tuple(
            output.stored_as(expected.spec.dim_order)
            for output, expected in zip(outputs, given.expected, strict=True)
        )
        for outputs, given in zip(output_sets, bundle.sets, strict=True)
    )


def _require_abilities(job: Job, device: Device) -> None:
    if job.calls and not device.runs_scenarios:
        lack = "makes one call of `forward` for each load, so it cannot run this case's calls"
    elif job.data and not device.loads_data:
        lack = "cannot load weights from a .ptd file"
    else:
        return
    raise Failure(Verdict.UNSUPPORTED, f"The device '{device.name}' {lack}")


def with_tosa_outputs(
    bundle: Bundle, reference_model: Device, rule: str, deadline: float
) -> Bundle:
    """Return `bundle` with the TOSA graph's outputs as the expected ones. Raises Failure."""
    output_sets = execute(bundle, reference_model, deadline).output_sets
    if [len(outputs) for outputs in output_sets] != [len(own.expected) for own in bundle.sets]:
        raise Failure(Verdict.RUNTIME_ERROR, "The program and the module differ in output count")
    sets = tuple(
        dataclasses.replace(
            input_set,
            expected=outputs,
            references={**input_set.references, Reference.PYTORCH_GRAPH: input_set.expected},
        )
        for input_set, outputs in zip(bundle.sets, output_sets, strict=True)
    )
    return dataclasses.replace(bundle, sets=sets, tosa_rule=rule)
