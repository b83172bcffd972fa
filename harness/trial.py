"""One module on one target, from its first stage to its results."""

import contextlib
import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from harness.bundle import Bundle, Provenance
from harness.demands import Demands, tally
from harness.execution import Outcome, run_and_judge, with_tosa_outputs
from harness.lowering.graphs import Delegation
from harness.lowering.session import Session
from harness.lowering.stages import Lowered, Lowering, Program, Quantized
from harness.lowering.subject import Arguments, Subject
from harness.recording import Evidence, Identity, current_recorder
from harness.registry import pick_devices
from harness.result import Result
from harness.settings import Settings, mixed_seed
from harness.steps import Step
from harness.target import Target
from harness.toolchain import toolchain
from harness.verdicts import Failure, Stage, Verdict


class Trial:
    """Its methods raise Failure; `failed` turns one into a recorded result."""

    def __init__(
        self,
        target: Target,
        make_subject: Callable[[], Subject],
        identity: Identity,
        demands: Demands,
        settings: Settings,
        review: Callable[[Result], Result] = lambda result: result,
    ) -> None:
        self._review = review
        self._target = target
        self._demands = demands
        self._settings = settings
        self._recorder = current_recorder()
        self._provenance = Provenance(
            **dataclasses.asdict(identity),
            target=target.name,
            seed=settings.seed,
            settings=target.settings,
            toolchain=toolchain(),
        )
        # The target is left out, so that every target gets the same weights and inputs.
        seed = mixed_seed(settings.seed, identity.suite, identity.case)
        start = functools.partial(Lowering, target.load_backend, make_subject, seed, demands.rule)
        self._session = Session(target, start, settings)
        self._timings: dict[str, float] = {}
        self._notes: tuple[str, ...] = ()
        self._operators: tuple[str, ...] = ()
        self._delegation = Delegation(0, ())
        self._must_delegate = False
        self._chose_partitioner = False
        self.program: bytes | None = None
        # What a kind of case wants in its results.
        self.facts: dict[str, str | bool] = {}

    @property
    def log(self) -> str:
        return self._session.log

    def take(self, stage: Stage, method: str | None = None, **arguments: Any) -> None:
        """Runs a stage, or another `method` of the Lowering within one."""
        if not self._session.history:
            with self._stage(Stage.EAGER):
                self._require_target()
                self._session.begin()
        with self._stage(stage):
            answer = self._session.take(Step(stage, method or stage.value, arguments))
        if stage is Stage.QUANTIZE:
            self._require_quantized(answer, own_quantizer=arguments["quantizer"] is not None)
        if stage is Stage.PARTITION:
            self._chose_partitioner = arguments["partitioner"] is not None
            if absent_compiler := answer:
                raise Failure(Verdict.NOT_RUN, absent_compiler, self.log, stage)
        if stage is Stage.EXPORT and method is None:
            self._operators = answer
        if stage is Stage.TO_EXECUTORCH:
            self._accept(answer)
        self.note_progress(stage)

    def note_progress(self, stage: Stage) -> None:
        """Tells the recorder which result stands if the test goes no further than `stage`."""
        message = f"The test stopped after {stage}, so no program was run"
        unfinished = self._result(Outcome(Verdict.NOT_RUN, stage, message, Evidence("")))
        self._recorder.note_progress(unfinished)

    def note_graph_check(self) -> None:
        """Tells the recorder that the test has looked at a graph."""
        self._recorder.note_graph_check(self._provenance.id)

    def run_uninterrupted(self) -> None:
        """Promises that no code of the user's runs between the stages."""
        self._session.may_be_interrupted = False

    def operators(self, stage: Stage) -> list[str]:
        with self._stage(stage):
            names: list[str] = self._session.ask(Step(stage, "operators"))
        return names

    def passes_the_edge_check(self) -> bool:
        with self._stage(Stage.TO_EDGE):
            passes: bool = self._session.ask(Step(Stage.TO_EDGE, "passes_the_edge_check"))
        return passes

    def artifact(self, stage: Stage) -> Any:
        return self._session.artifact(stage)

    def bundle(self, inputs: Arguments | None = None) -> Bundle:
        with self._stage(Stage.REFERENCE):
            step = Step(Stage.REFERENCE, "references", {"inputs": inputs})
            bundle, self._notes = self._session.ask(step, then=self._bundled)
        # Other inputs tend to come one set after another, and each would have to catch up.
        if inputs is None:
            self._session.rest()
        # The cache may have it from a case of another name.
        renamed: Bundle = dataclasses.replace(bundle, provenance=self._provenance)
        return renamed

    def run(self, inputs: Arguments | None = None) -> list[Result]:
        """One recorded result for each device.

        A program that leaves work on the CPU runs all the same, and the graver verdict wins.
        """
        found, problem = self._delegation, None
        if self._must_delegate:
            problem = self._demands.delegation_problem(found.delegates, found.left_on_cpu)
        try:
            outcomes = self._outcomes(inputs)
        except Failure as failure:
            if problem is None or _outranks_delegation(failure.verdict):
                raise
            raise Failure(Verdict.NOT_DELEGATED, problem, self.log, Stage.PARTITION) from None
        if problem is not None:
            outcomes = [_with_delegation_problem(outcome, problem) for outcome in outcomes]
        if any(outcome.verdict is not Verdict.PASS for outcome in outcomes):
            # The exception that follows may be kept, and this trial with it.
            self._session.rest()
        return [self._record(outcome, self.log + outcome.evidence.log) for outcome in outcomes]

    def _outcomes(self, inputs: Arguments | None) -> list[Outcome]:
        bundle = self.bundle(inputs)
        devices = pick_devices(self._target, self._settings.devices)
        if not devices:
            own = ", ".join(device.name for device in self._target.devices)
            message = f"None of the devices asked for runs this target. Add --device with: {own}"
            raise Failure(Verdict.NOT_RUN, message, stage=Stage.RUN)
        return run_and_judge(bundle, devices, self._settings.deadline)

    def failed(self, failure: Failure) -> Result:
        assert failure.stage is not None
        self._session.rest()
        evidence = Evidence(failure.log, program=self.program)
        outcome = Outcome(failure.verdict, failure.stage, failure.message, evidence)
        return self._record(outcome, failure.log or self.log)

    def _require_quantized(self, quantized: Quantized, *, own_quantizer: bool) -> None:
        self._session.note(quantized.shortcut)
        if quantized.untouched is None:
            return
        self._operators = quantized.untouched
        reasons = [self._target.cannot_quantize(name) for name in quantized.untouched]
        if reasons and all(reasons) and not own_quantizer:
            raise Failure(Verdict.UNSUPPORTED, ". ".join(map(str, reasons)), stage=Stage.QUANTIZE)
        message = (
            f"The quantizer left the whole model in float: {tally(quantized.untouched)}. "
            "To test it in float, leave out the stage `quantize`"
        )
        raise Failure(Verdict.LOWERING_ERROR, message, self.log, Stage.QUANTIZE)

    def _accept(self, program: Program) -> None:
        self.program, self._delegation = program.data, program.delegation
        self._must_delegate = program.must_delegate
        asked = self._target.settings
        compiled = {**asked, **program.settings}
        self._provenance = dataclasses.replace(self._provenance, settings=compiled)
        self._session.save()
        if not self._chose_partitioner and any(compiled[name] != asked[name] for name in asked):
            message = f"The program was compiled for {compiled}, not for {dict(asked)} as asked"
            raise Failure(Verdict.LOWERING_ERROR, message, self.log, Stage.PARTITION)

    def _bundled(self, lowered: Lowered) -> tuple[Bundle, tuple[str, ...]]:
        assert self.program is not None
        self._notes = lowered.notes
        bundle = Bundle(self.program, lowered.sets, lowered.rules, self._provenance)
        if tosa := lowered.tosa:
            bundle = with_tosa_outputs(bundle, tosa.device, tosa.rule, self._settings.deadline)
        return bundle, lowered.notes

    def _require_target(self) -> None:
        for feature in self._demands.needs:
            if reason := self._target.lacks(feature):
                raise Failure(Verdict.UNSUPPORTED, reason)
        if absent := self._target.missing():
            raise Failure(
                Verdict.NOT_RUN, f"The target '{self._target.name}' is not ready: {absent}"
            )

    @contextlib.contextmanager
    def _stage(self, stage: Stage) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except Failure as failure:
            failure.stage = failure.stage or stage
            raise
        finally:
            self._timings[stage] = self._timings.get(stage, 0.0) + time.monotonic() - started

    def _record(self, outcome: Outcome, log: str) -> Result:
        evidence = dataclasses.replace(outcome.evidence, log=log)
        result = self._review(self._result(outcome))
        if result.verdict is Verdict.PASS and outcome.verdict is not Verdict.PASS:
            raise ValueError("only a comparison of outputs can give a pass")
        return self._recorder.record(result, evidence)

    def _result(self, outcome: Outcome) -> Result:
        bundle = outcome.evidence.bundle
        timings = self._timings | outcome.timings
        return Result(
            **dataclasses.asdict(self._provenance),
            verdict=outcome.verdict,
            stage=outcome.stage,
            message="\n".join([outcome.message, *self._notes]),
            operators=self._operators,
            facts=self.facts,
            shortcuts=self._session.shortcuts,
            **self._program_facts(),
            rules=() if bundle is None else tuple(rule.name for rule in bundle.rules),
            timings={stage: round(seconds, 4) for stage, seconds in timings.items()},
            **outcome.details,
        )

    def _program_facts(self) -> dict[str, Any]:
        if self.program is None:
            return {}
        return {
            "program_sha256": hashlib.sha256(self.program).hexdigest(),
            "program_bytes": len(self.program),
            **dataclasses.asdict(self._delegation),
        }


def _outranks_delegation(verdict: Verdict) -> bool:
    """A fault of the rig says nothing of the program, whose delegation is known to be wrong."""
    return verdict.is_failure and verdict is not Verdict.INFRA_ERROR


def _with_delegation_problem(outcome: Outcome, problem: str) -> Outcome:
    if _outranks_delegation(outcome.verdict):
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{problem}")
    if outcome.verdict is Verdict.PASS:
        problem += f"\nThe program ran all the same: {outcome.message}"
    return dataclasses.replace(
        outcome, verdict=Verdict.NOT_DELEGATED, stage=Stage.PARTITION, message=problem
    )
