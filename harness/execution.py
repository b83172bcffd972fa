"""Runs a bundle on devices and judges what comes back. Imports no torch."""

import dataclasses
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.bundle import Bundle, Reference
from harness.judge import judge
from harness.logs import shortened
from harness.recording import Evidence
from harness.settings import mixed_seed
from harness.target import Device, Execution, Job
from harness.verdicts import Failure, Stage, Verdict

_MAX_MESSAGE_LENGTH = 16_384


@dataclass(frozen=True)
class Outcome:
    """The part of a result that a device decides."""

    verdict: Verdict
    stage: Stage
    message: str
    evidence: Evidence
    details: dict[str, Any] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)


def execute(bundle: Bundle, device: Device, deadline: float) -> Execution:
    """Run the bundle's program on `device`. The log that comes back is within the limit.

    Raises:
        Failure: Whatever went wrong in the device, even in a vendor's own code.
        MemoryError: This process has too little memory, which says nothing of the device.
    """
    job = Job(
        bundle.program,
        tuple(input_set.inputs for input_set in bundle.sets),
        tuple(tuple(value.spec for value in input_set.expected) for input_set in bundle.sets),
        mixed_seed(bundle.provenance.seed, bundle.program_sha256),
        deadline,
    )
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


def with_tosa_outputs(
    bundle: Bundle, reference_model: Device, rule: str, deadline: float
) -> Bundle:
    """Makes the TOSA graph's outputs the expected ones, and keeps PyTorch's as a reference."""
    output_sets = execute(bundle, reference_model, deadline).output_sets
    if any(len(outputs) != len(bundle.rules) for outputs in output_sets):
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


def run_and_judge(bundle: Bundle, devices: Sequence[Device], deadline: float) -> list[Outcome]:
    outcomes = [_run_on(bundle, device, deadline) for device in devices]
    return [_with_disagreements(outcome, outcomes) for outcome in outcomes]


def _run_on(bundle: Bundle, device: Device, deadline: float) -> Outcome:
    started = time.monotonic()
    try:
        execution = execute(bundle, device, deadline)
    except Failure as failure:
        details = {} if failure.verdict.is_skip else _identity(device)
        evidence = Evidence(failure.log, bundle)
        timings = {Stage.RUN.value: time.monotonic() - started}
        return Outcome(failure.verdict, Stage.RUN, failure.message, evidence, details, timings)
    ran = time.monotonic()
    judgement = judge(bundle, execution.output_sets, device.link)
    return Outcome(
        judgement.verdict,
        Stage.COMPARE,
        judgement.message,
        Evidence(execution.log, bundle, execution.output_sets),
        _identity(device)
        | {
            "link": judgement.link,
            "errors": judgement.errors,
            "error_map": judgement.error_map,
            "counters": execution.counters,
        },
        {Stage.RUN: ran - started, Stage.COMPARE: time.monotonic() - ran},
    )


def _identity(device: Device) -> dict[str, Any]:
    return {
        "device": device.recorded_name,
        "device_kind": device.kind,
        "device_identity": dict(device.identity),
    }


def _with_disagreements(outcome: Outcome, outcomes: Sequence[Outcome]) -> Outcome:
    """Devices of one target run the same program, so each should give the very same bytes."""
    mine = outcome.evidence.output_sets
    others = tuple(
        other.details["device"]
        for other in outcomes
        if mine and other.evidence.output_sets and other.evidence.output_sets != mine
    )
    if not others:
        return outcome
    return dataclasses.replace(
        outcome,
        message=f"{outcome.message}\nThe outputs differ from those of: {', '.join(others)}",
        details=outcome.details | {"differs_from": others},
    )
