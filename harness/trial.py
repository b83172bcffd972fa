"""One module on one target, from its first stage to its results."""

import contextlib
import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from harness.bundle import Bundle, Provenance
from harness.demands import Demands
from harness.execution import Outcome, run_and_judge, with_tosa_outputs
from harness.lowering.graphs import Delegation
from harness.lowering.session import Session
from harness.lowering.stages import Lowered, Lowering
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
            self._session.note(answer)
        if stage is Stage.PARTITION:
            shortcut, absent_compiler = answer
            self._session.note(shortcut)
            if absent_compiler:
                raise Failure(Verdict.NOT_RUN, absent_compiler, self.log, stage)
        if stage is Stage.EXPORT and method is None:
            self._operators = answer
        if stage is Stage.TO_EXECUTORCH:
            self.program, self._delegation, self._must_delegate = answer
            self._session.save()
        message = f"The test stopped after {stage}, so no program was run"
        self._recorder.note_progress(
            self._result(Outcome(Verdict.NOT_RUN, stage, message, Evidence("")))
        )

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
        """One recorded result for each device."""
        if self._must_delegate:
            found = self._delegation
            if problem := self._demands.delegation_problem(found.delegates, found.left_on_cpu):
                raise Failure(Verdict.NOT_DELEGATED, problem, self.log, Stage.PARTITION)
        bundle = self.bundle(inputs)
        devices = pick_devices(self._target, self._settings.devices)
        if not devices:
            own = ", ".join(device.name for device in self._target.devices)
            message = f"None of the devices asked for runs this target. Add --device with: {own}"
            raise Failure(Verdict.NOT_RUN, message, stage=Stage.RUN)
        outcomes = run_and_judge(bundle, devices, self._settings.deadline)
        if any(outcome.verdict is not Verdict.PASS for outcome in outcomes):
            # The exception that follows may be kept, and this trial with it.
            self._session.rest()
        return [self._record(outcome, self.log + outcome.evidence.log) for outcome in outcomes]

    def failed(self, failure: Failure) -> Result:
        assert failure.stage is not None
        self._session.rest()
        evidence = Evidence(failure.log, program=self.program)
        outcome = Outcome(failure.verdict, failure.stage, failure.message, evidence)
        return self._record(outcome, failure.log or self.log)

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
