"""The one path from a bundle to its verdicts.

`check`, the Tester, the suites, `replay`, `explore` and `shrink` all call `run_bundle`.
`judge`, which has outputs and no device, calls `judge_outputs`.
"""

import dataclasses
import hashlib
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.core.settings import RETRIES
from harness.core.values import Values
from harness.core.verdicts import Failure, Link, Stage, Verdict
from harness.interfaces.device import Device, DeviceKind
from harness.judging.bundle import Bundle, Provenance
from harness.judging.bundle_hashes import data_hash, references_hash
from harness.judging.judge import ProblemKind, judge
from harness.judging.layers import LayerCheck
from harness.results.recording import Evidence
from harness.results.result import Layer, Result
from harness.running.costs import assess_fit, estimate_fields, memory_fields
from harness.running.execution import execute, job_of
from harness.running.probes import Prober

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How one attempt ended. `details` holds further fields for its result."""

    verdict: Verdict
    stage: Stage
    message: str
    evidence: Evidence
    details: Mapping[str, Any] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)
    # The attempts on the same device that ended in an infra_error before this one.
    earlier: Sequence["Outcome"] = ()

    def to_result(self, provenance: Provenance, **fields: Any) -> Result:
        """Make the result of this attempt. `fields` add to it, or replace what it would hold."""
        bundle = self.evidence.bundle
        program = self.evidence.program if bundle is None else bundle.program
        own = {
            "verdict": self.verdict,
            "stage": self.stage,
            "message": self.message,
            "program_sha256": None if program is None else hashlib.sha256(program).hexdigest(),
            "program_bytes": None if program is None else len(program),
            "data_hash": None if bundle is None else data_hash(bundle),
            "references_hash": None if bundle is None else references_hash(bundle),
            "rules": () if bundle is None else tuple(rule.name for rule in bundle.all_rules),
            "timings": {stage: round(seconds, 4) for stage, seconds in self.timings.items()},
            **({} if program is None else memory_fields(program)),
            **estimate_fields(None if bundle is None else bundle.estimates),
        }
        return Result(**vars(provenance), **{**own, **self.details, **fields})


def run_bundle(
    bundle: Bundle, devices: Sequence[Device], deadline: float, prober: Prober | None = None
) -> list[Outcome]:
    """Run a bundle's program on each device, and judge the outputs.

    A device that ends in an `infra_error` is tried twice more. No other verdict is retried, so
    a wrong output gets no second chance. If the program leaves work on the CPU, the verdict is
    `not_delegated` unless the run gives a graver one. The same holds for `does_not_fit`, if the
    program is beyond a budget. One that is beyond the device's own memory is not run.

    Args:
        bundle: The program, its inputs, their references and the rules.
        devices: Those of one target. They are also compared with each other.
        deadline: Seconds for each run of the program.
        prober: Obtains each device's activations. By default, it runs the bundle's own probes.

    Returns:
        One outcome for each device.
    """
    outcomes = [_run_if_it_fits(bundle, device, deadline, prober) for device in devices]
    outcomes = [_with_disagreements(outcome, outcomes) for outcome in outcomes]
    return [_with_delegation_problem(outcome, bundle.delegation_problem) for outcome in outcomes]


def _run_if_it_fits(
    bundle: Bundle, device: Device, deadline: float, prober: Prober | None
) -> Outcome:
    fit = assess_fit(bundle, device)
    if fit.problem is not None and not fit.can_run:
        # An NPU writes past the end of its memory unchecked, so its outputs would mean nothing.
        outcome = failed_run(bundle, device, Failure(Verdict.DOES_NOT_FIT, fit.problem), 0.0)
    else:
        attempts = [run_once(bundle, device, deadline, prober)]
        while attempts[-1].verdict is Verdict.INFRA_ERROR and len(attempts) <= RETRIES:
            logger.info("Trying %s again, after an infra_error", device.name)
            attempts.append(run_once(bundle, device, deadline, prober))
        outcome = dataclasses.replace(attempts[-1], earlier=attempts[:-1])
        outcome = _with_budget_problem(_traced(outcome, bundle, device, deadline), fit.problem)
    return dataclasses.replace(outcome, details={**outcome.details, "memory_uses": fit.uses})


def _traced(outcome: Outcome, bundle: Bundle, device: Device, deadline: float) -> Outcome:
    """Add where the device leaves its TOSA graph, or refuses a command. The verdict stays."""
    broken, outputs = outcome.evidence.broken, outcome.evidence.output_sets
    leaves_tosa = (
        outcome.verdict is Verdict.MISMATCH
        and broken is not None
        and broken.kind is not ProblemKind.STRUCTURE
        and Link.DEVICE in (outcome.details["link"], *broken.later_links)
    )
    if bundle.tracer is None or not (leaves_tosa or outcome.verdict is Verdict.RUNTIME_ERROR):
        return outcome
    logger.info("Tracing the failure to a module")
    is_emulated = device.kind is DeviceKind.EMULATED
    trace = bundle.tracer.trace(job_of(bundle, deadline), outputs or None, is_emulated)
    details = dict(outcome.details)
    if details.get("link") in (None, Link.DEVICE):
        # The model's own `forward` has an empty path, and the message says so.
        details["first_departure"] = trace.module or None
    message = "\n".join(filter(None, [outcome.message, trace.text]))
    return dataclasses.replace(outcome, message=message, details=details)


def _with_budget_problem(outcome: Outcome, problem: str | None) -> Outcome:
    if problem is None:
        return outcome
    if outranks_delegation(outcome.verdict):
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{problem}")
    if outcome.verdict is Verdict.PASS:
        problem += f"\nThe program ran all the same: {outcome.message}"
    else:
        problem += f"\nThe run itself ended as {outcome.verdict}: {outcome.message}"
    evidence = dataclasses.replace(outcome.evidence, broken=None)
    return dataclasses.replace(
        outcome, verdict=Verdict.DOES_NOT_FIT, stage=Stage.RUN, message=problem, evidence=evidence
    )


def run_once(
    bundle: Bundle, device: Device, deadline: float, prober: Prober | None = None
) -> Outcome:
    """Make one attempt at running a bundle on `device`, and judge its outputs."""
    logger.info("Running %s on %s", bundle.provenance.id, device.name)
    started, prober = time.monotonic(), prober or Prober()
    try:
        execution = execute(bundle, device, deadline)
        # Read now, since a pool may give the probed program to another of its units.
        identity, ran = _identity(device), time.monotonic()
        outcome = _judged_with_probes(bundle, execution.output_sets, device, deadline, prober)
    except Failure as failure:
        return failed_run(bundle, device, failure, time.monotonic() - started)
    return dataclasses.replace(
        outcome,
        evidence=dataclasses.replace(outcome.evidence, log=execution.log + prober.log),
        details={**outcome.details, **identity, "counters": execution.counters},
        timings={Stage.RUN: ran - started, Stage.COMPARE: time.monotonic() - ran},
    )


def judge_outputs(bundle: Bundle, output_sets: Sequence[Values]) -> Outcome:
    """Return the outcome that `run_bundle` would give, had a device returned `output_sets`.

    A network's layers are judged on the activations that the bundle has stored.
    """
    outcome = _judged(bundle, output_sets, Link.DEVICE)
    return _with_delegation_problem(outcome, bundle.delegation_problem)


def failed_run(bundle: Bundle, device: Device, failure: Failure, seconds: float) -> Outcome:
    """Return the outcome of a run of `bundle` that `failure` ended."""
    details = {} if failure.verdict.is_skip else _identity(device)
    evidence = Evidence(failure.log, bundle).with_cause(failure)
    timings = {Stage.RUN.value: seconds}
    return Outcome(failure.verdict, Stage.RUN, failure.message, evidence, details, timings)


def _judged(bundle: Bundle, output_sets: Sequence[Values], link: Link) -> Outcome:
    judgement = judge(bundle, output_sets, link)
    logger.info("Compared its outputs: %s", judgement.verdict)
    broken = judgement.broken
    input_set = broken.input_set if broken else 0
    return Outcome(
        judgement.verdict,
        Stage.COMPARE,
        judgement.message,
        Evidence("", bundle, tuple(output_sets), broken=broken, input_set=input_set),
        {
            "link": judgement.link,
            "errors": judgement.errors,
            "error_map": judgement.error_map,
            "layers": tuple(map(_layer_record, judgement.layers)),
            "first_departure": judgement.first_departure,
        },
    )


def _layer_record(check: LayerCheck) -> Layer:
    figures = check.comparison.figures.items()
    return Layer(
        module=check.layer.module,
        operator=check.layer.operator,
        rule=check.rule.name,
        passed=check.comparison.problem is None,
        error={name: figure if math.isfinite(figure) else None for name, figure in figures},
        noise=check.layer.noise,
    )


def _judged_with_probes(
    bundle: Bundle, output_sets: Sequence[Values], device: Device, deadline: float, prober: Prober
) -> Outcome:
    """Judge the outputs, with this device's probes if there are to be any. Raises Failure."""
    unprobed = dataclasses.replace(bundle, probes=None) if bundle.probes else bundle
    end_to_end = _judged(unprobed, output_sets, device.link)
    broken, is_wrong = end_to_end.evidence.broken, end_to_end.verdict is Verdict.MISMATCH
    if broken and broken.kind is ProblemKind.STRUCTURE:
        return _judged(bundle, output_sets, device.link) if bundle.probes else end_to_end
    # Only a TOSA graph's layers are probed, and they say nothing of a device that leaves it.
    leaves_tosa = bundle.tosa_rule is not None and end_to_end.details["link"] is Link.DEVICE
    has_missed = is_wrong or end_to_end.verdict is Verdict.INCONCLUSIVE
    try:
        probed = prober.probe(bundle, device, deadline, has_missed and not leaves_tosa)
    except Failure:
        # A sound deep network often misses its rule, so that alone makes no output wrong.
        if not (is_wrong if bundle.is_deep else has_missed):
            raise
        # A retry would give the wrong output a second chance.
        return end_to_end
    return end_to_end if probed is unprobed else _judged(probed, output_sets, device.link)


def outranks_delegation(verdict: Verdict) -> bool:
    """Say whether `verdict` is graver than `not_delegated`, as only a finding can be."""
    return verdict.is_failure and verdict not in (Verdict.INFRA_ERROR, Verdict.INCONCLUSIVE)


def _with_delegation_problem(outcome: Outcome, problem: str | None) -> Outcome:
    if problem is None:
        return outcome
    if outranks_delegation(outcome.verdict):
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{problem}")
    if outcome.verdict in (Verdict.PASS, Verdict.INCONCLUSIVE):
        problem += f"\nThe program ran all the same: {outcome.message}"
    return dataclasses.replace(
        outcome, verdict=Verdict.NOT_DELEGATED, stage=Stage.PARTITION, message=problem
    )


def _identity(device: Device) -> dict[str, Any]:
    return {
        "device": device.recorded_name,
        "device_kind": device.kind,
        "device_identity": dict(device.identity),
    }


def _with_disagreements(outcome: Outcome, outcomes: Sequence[Outcome]) -> Outcome:
    """Name the devices whose outputs differ. All ran one program, so all should agree."""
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
        details={**outcome.details, "differs_from": others},
    )
