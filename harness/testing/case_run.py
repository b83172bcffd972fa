"""One module on one target, from its first stage to its recorded results."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from harness.core.revisions import revisions
from harness.core.settings import Settings, mixed_seed
from harness.core.toolchain import toolchain
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs import reached
from harness.graphs.case_hashes import short_hash
from harness.graphs.model import ModelUnderTest
from harness.interfaces.backend import TosaGraphs
from harness.interfaces.device import Device
from harness.interfaces.registry import pick_devices
from harness.interfaces.target import Target
from harness.judging.bundle import FORWARD, Bundle, CaseHashes, Provenance
from harness.judging.requirements import Requirements, tally
from harness.lowering.queries import ComputeReferences, FollowBranches, GivenCalls
from harness.lowering.session import Session
from harness.lowering.stages import (
    Answer,
    CompiledProgram,
    Partition,
    Quantize,
    Step,
    ToExecutorch,
)
from harness.lowering.state import LoweringState
from harness.references.expected import ExpectedOutputs
from harness.results.declarations import Declaration
from harness.results.recording import Evidence, Identity, current_recorder
from harness.results.result import Result
from harness.running.costs import estimate_fields
from harness.running.engine import Outcome, failed_run, outranks_delegation, run_bundle
from harness.running.execution import with_tosa_outputs
from harness.testing.accuracy import Accuracy, Dataset, describe_accuracy
from harness.testing.probing import ModelProber

logger = logging.getLogger(__name__)


class CaseRun:
    """Decides what each stage's answer means for a case, and records the case's results.

    A `Session` does the lowering and `run_bundle` the running. This class stands between them. It
    holds the answers to the case's requirements, makes the bundle, and adds what lowering found to
    each result. Its methods raise `Failure`, which `record_failure` turns into a result.

    Args:
        target: What the module is lowered for.
        make_model: Builds the module and its inputs, in the lowering process.
        identity: What the results are called.
        requirements: What the case asks of the target, beyond the right outputs.
        settings: The options of the run.
        review: May restate a result before it is recorded, but never as a pass.
    """

    def __init__(
        self,
        target: Target,
        make_model: Callable[[], ModelUnderTest],
        identity: Identity,
        requirements: Requirements,
        settings: Settings,
        review: Callable[[Result], Result] = lambda result: result,
    ) -> None:
        self._review = review
        self._target = target
        self._requirements = requirements
        self._settings = settings
        self._recorder = current_recorder()
        self._provenance = Provenance(
            **dataclasses.asdict(identity),
            target=target.name,
            seed=settings.seed,
            settings=target.settings,
            toolchain=toolchain(),
            revisions=revisions(),
        )
        # The target is left out, so that every target gets the same weights and inputs.
        seed = mixed_seed(settings.seed, identity.suite, identity.case)
        new_state = functools.partial(
            LoweringState, target.load_backend, make_model, seed, requirements.rule
        )
        self.session = Session(target, new_state, settings)
        self.program: CompiledProgram | None = None
        # What the back end says it takes, once the model is partitioned. Empty if that is unknown.
        self.declared_operators: tuple[str, ...] = ()
        self.dataset: Dataset | None = None
        # Whether a mismatch is worth another lowering, to name its layer.
        self.locates = True
        self._prober = ModelProber(self.session)
        self._accuracy: dict[str, Accuracy | Failure] = {}
        # What a kind of case wants in its results.
        self.facts: dict[str, str | bool] = {}
        # Is told of each stage as it starts.
        self.on_stage: Callable[[Stage], None] = lambda stage: None
        self._timings: dict[str, float] = {}
        self._notes: tuple[str, ...] = ()
        self._operators: tuple[str, ...] = ()
        self._edge_operators: tuple[str, ...] = ()
        self._hashes: CaseHashes | None = None
        self._took_every_branch: frozenset[str] = frozenset()
        self.note_progress(Stage.EAGER)

    def run_stage(self, step: Step[Answer]) -> Answer:
        """Run a stage and return its answer. The first one also runs the module eagerly."""
        hashes = self._begin()
        options = (*hashes.options, short_hash([step.stage.value, step]))
        self._hashes = dataclasses.replace(hashes, options=options)
        self._note_hashes(None)
        with self._timed(step.stage):
            answer = self.session.run_stage(step)
        self.note_progress(step.stage)
        return answer

    def query(self, step: Step[Answer]) -> Answer:
        """Ask about what the stages have made."""
        self._begin()
        with self._timed(step.stage):
            return self.session.query(step, lambda answer: answer)

    def quantize(self, step: Quantize) -> None:
        """Run the stage, and fail if the quantizer left the whole model in float."""
        outcome = self.run_stage(step)
        if outcome.shortcut is not None:
            self.session.shortcuts.add(outcome.shortcut)
        if outcome.untouched is None:
            return
        reasons = [self._target.cannot_quantize(name) for name in outcome.untouched]
        if reasons and all(reasons) and step.quantizer is None:
            raise Failure(Verdict.UNSUPPORTED, ". ".join(map(str, reasons)), stage=step.stage)
        message = (
            f"The quantizer left the whole model in float: {tally(outcome.untouched)}. "
            "To test it in float, leave out the stage `quantize`"
        )
        raise Failure(Verdict.LOWERING_ERROR, message, self.session.log, step.stage)

    def partition(self, step: Partition) -> None:
        """Run the stage, and end as `not_run` if the back end's compiler is absent."""
        outcome = self.run_stage(step)
        self._edge_operators, self.declared_operators = outcome.edge_operators, outcome.declared
        if outcome.declared or outcome.declaration_error:
            declared = Declaration(operators=outcome.declared, error=outcome.declaration_error)
            self._recorder.note_declaration(self._target.name, lambda: declared)
        if absent := outcome.missing_compiler:
            raise Failure(Verdict.NOT_RUN, absent, self.session.log, step.stage)

    def to_executorch(self, step: ToExecutorch) -> None:
        """Run the stage, and fail if the target's own partitioner ignored the target's settings."""
        self.program = self.run_stage(step)
        partitions = [done for done in self.session.history if isinstance(done, Partition)]
        if not self.program.must_delegate:
            self._recorder.note_declaration(self._target.name, self._linked_kernels)
        elif partitions:
            # This stands only if `partition` found that the back end declares nothing.
            self._recorder.note_declaration(self._target.name, Declaration)
        asked = self._target.settings
        compiled = {**asked, **self.program.settings}
        self._provenance = dataclasses.replace(self._provenance, settings=compiled)
        self.session.save_cache()
        self.note_progress(step.stage)
        is_targets_own = all(partition.partitioner is None for partition in partitions)
        if is_targets_own and any(compiled[name] != asked[name] for name in asked):
            message = f"The program was compiled for {compiled}, not for {dict(asked)} as asked"
            raise Failure(Verdict.LOWERING_ERROR, message, self.session.log, Stage.PARTITION)

    def note_graph_check(self) -> None:
        """Tell the recorder that the test has looked at a graph."""
        self._recorder.note_graph_check(self._provenance.id)

    def bundle(self) -> Bundle:
        """Return the program with its references, and with the first device's probes if any."""
        bundle = self._bundle(None)
        with self._timed(Stage.RUN):
            for device in pick_devices(self._target, self._settings.devices)[:1]:
                # The device that replays it may miss a rule that its layers would clear.
                bundle = self._prober.probe(
                    bundle, device, self._settings.deadline, bundle.by_layer
                )
        self.session.release_worker()
        return bundle

    def _bundle(self, given: GivenCalls | None) -> Bundle:
        """Return the bundle for the `given` calls or the case's own, and set up its probing."""
        self._note_hashes(given)
        with self._timed(Stage.REFERENCE):
            made = self.session.query(ComputeReferences(given), self._make_bundle)
        bundle, self._notes, has_layers = made
        assert self.program is not None
        if any(use.in_control_flow for own in self.program.operator_uses.values() for use in own):
            self._took_every_branch = self.query(FollowBranches(given))
        bundle = self._prober.prepare(
            bundle, given, self._requirements, self.locates and has_layers
        )
        if given is None and not self._prober.always and self.dataset is None:
            # The device then has the memory to itself.
            self.session.release_worker()
        self.session.save_cache()
        # The cache may have it from a case of another name.
        problem = self._delegation_problem()
        return dataclasses.replace(bundle, provenance=self._provenance, delegation_problem=problem)

    def run(self, given: GivenCalls | None = None) -> list[Result]:
        """Run the program, and return one recorded result for each device.

        A program that leaves work on the CPU runs all the same, and the graver verdict wins.
        """
        try:
            outcomes = self._run_on_devices(self._bundle(given))
        except Failure as failure:
            problem = self._delegation_problem()
            if problem is None or outranks_delegation(failure.verdict):
                raise
            log = self.session.log
            raise Failure(Verdict.NOT_DELEGATED, problem, log, Stage.PARTITION) from None
        self.session.save_cache()
        # Other inputs tend to come one set after another, and each would have to catch up. But the
        # exception that follows a failure may be kept, and this object with it.
        if given is None or any(outcome.verdict is not Verdict.PASS for outcome in outcomes):
            self.session.release_worker()
        return [self._record(outcome, self.session.log) for outcome in outcomes]

    def record_failure(self, failure: Failure) -> Result:
        """Record a failure that ended the case before any device ran it."""
        assert failure.stage is not None
        self.session.release_worker()
        evidence = self._evidence(failure.log or self.session.log).with_cause(failure)
        details = {"cause": failure.cause, "import_failed": failure.import_failed}
        outcome = Outcome(failure.verdict, failure.stage, failure.message, evidence, details)
        return self._record(outcome, "")

    def _begin(self) -> CaseHashes:
        """Run the module eagerly unless that is done, and return the case's hashes so far."""
        if self._hashes is None:
            with self._timed(Stage.EAGER):
                self._require_target()
                eager = self.session.begin()
            self._operators = eager.operators
            options = (short_hash(self._requirements),)
            self._hashes = CaseHashes(eager.module_hash, eager.inputs_hash, options)
        return self._hashes

    def _note_hashes(self, given: GivenCalls | None) -> None:
        """Put the case's hashes in the provenance, with any `given` calls among its inputs."""
        hashes = self._begin()
        if given is not None:
            hashes = dataclasses.replace(hashes, inputs=short_hash([hashes.inputs, given]))
        self._provenance = dataclasses.replace(self._provenance, case_hashes=hashes)

    def _linked_kernels(self) -> Declaration:
        try:
            return Declaration(operators=tuple(self._target.devices[0].linked_kernels()))
        except Exception as error:
            return Declaration(error=str(error))

    def _operator_dtypes(self, bundle: Bundle | None) -> reached.OperatorDtypes:
        if self.program is None:
            return dict.fromkeys(self._edge_operators, ())
        called = () if bundle is None else bundle.methods
        uses = self.program.operator_uses
        return reached.in_program(uses, called, self._took_every_branch, self.declared_operators)

    def _delegation_problem(self) -> str | None:
        if self.program is None or not self.program.must_delegate:
            return None
        found = self.program.delegation
        return self._requirements.delegation_problem(found.delegates, found.left_on_cpu)

    def _cpu_notes(self, program: CompiledProgram) -> Iterator[str]:
        found = program.delegation
        if self._requirements.any_on_cpu and program.must_delegate and found.left_on_cpu:
            yield f"On the CPU, beside {found.delegates} delegate calls: {tally(found.left_on_cpu)}"

    def _run_on_devices(self, bundle: Bundle) -> list[Outcome]:
        devices = pick_devices(self._target, self._settings.devices)
        if not devices:
            own = ", ".join(device.name for device in self._target.devices)
            message = f"None of the devices asked for runs this target. Add --device with: {own}"
            raise Failure(Verdict.NOT_RUN, message, stage=Stage.RUN)
        self.on_stage(Stage.RUN)
        outcomes = run_bundle(bundle, devices, self._settings.deadline, self._prober)
        if self.dataset is None:
            return outcomes
        ran = [
            device
            for device, own in zip(devices, outcomes, strict=True)
            if own.evidence.output_sets
        ]
        if ran and not self._accuracy:
            with self._timed(Stage.REFERENCE):
                measured = self.dataset.measure(self.session, bundle, ran, self._settings.deadline)
            self._accuracy = {device.name: own for device, own in zip(ran, measured, strict=True)}
        return list(map(self._with_accuracy, outcomes, devices))

    def _with_accuracy(self, outcome: Outcome, device: Device) -> Outcome:
        if (accuracy := self._accuracy.get(device.name)) is None:
            return outcome
        if not isinstance(accuracy, Failure):
            message = f"{outcome.message}\n{describe_accuracy(accuracy)}"
            details = {**outcome.details, "accuracy": accuracy}
            return dataclasses.replace(outcome, message=message, details=details)
        if outcome.verdict is Verdict.PASS and outcome.evidence.bundle is not None:
            return failed_run(outcome.evidence.bundle, device, accuracy, outcome.timings[Stage.RUN])
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{accuracy.message}")

    def _make_bundle(
        self, references: tuple[ExpectedOutputs, TosaGraphs | None]
    ) -> tuple[Bundle, tuple[str, ...], bool]:
        assert self.program is not None
        expected, tosa = references
        self._notes = expected.notes
        rules = dict(expected.rules)
        bundle = Bundle(
            self.program.data,
            expected.sets,
            rules.pop(FORWARD, ()),
            self._provenance,
            method_rules=rules,
            data=self.program.data_files,
            why_unprobed=expected.why_unprobed,
            estimates=self.program.estimates,
            tracer=None if tosa is None else tosa.tracer,
        )
        if tosa is not None:
            bundle = with_tosa_outputs(bundle, tosa.device, tosa.rule, self._settings.deadline)
        return bundle, expected.notes, expected.has_layers

    def _require_target(self) -> None:
        for feature in self._requirements.needs:
            if reason := self._target.lacks(feature):
                raise Failure(Verdict.UNSUPPORTED, reason)
        if absent := self._target.missing():
            message = f"The target '{self._target.name}' is not ready: {absent}"
            raise Failure(Verdict.NOT_RUN, message)

    @contextlib.contextmanager
    def _timed(self, stage: Stage) -> Iterator[None]:
        logger.info("%s: stage %s", self._provenance.id, stage)
        self.on_stage(stage)
        started = time.monotonic()
        try:
            yield
        except Failure as failure:
            failure.stage = failure.stage or stage
            raise
        finally:
            self._timings[stage] = self._timings.get(stage, 0.0) + time.monotonic() - started

    def note_progress(self, stage: Stage) -> None:
        """Tell the recorder which result stands if the test goes no further than `stage`."""
        message = f"The test stopped after {stage}, so no program was run"
        unfinished = Outcome(Verdict.NOT_RUN, stage, message, self._evidence(""))
        self._recorder.note_progress(self._result(unfinished))

    def _evidence(self, log: str) -> Evidence:
        return Evidence(log, program=None if self.program is None else self.program.data)

    def _record(self, outcome: Outcome, lowering_log: str, *, is_last: bool = True) -> Result:
        earlier = [self._record(tried, lowering_log, is_last=False) for tried in outcome.earlier]
        result = self._review(self._result(outcome, earlier_attempts=earlier))
        if result.verdict is Verdict.PASS and outcome.verdict is not Verdict.PASS:
            raise ValueError("only a comparison of outputs can give a pass")
        evidence = dataclasses.replace(outcome.evidence, log=lowering_log + outcome.evidence.log)
        keep = self._recorder.record if is_last else self._recorder.record_retried
        return keep(result, evidence)

    def _result(self, outcome: Outcome, **fields: Any) -> Result:
        notes = self._notes
        if self.program is not None:
            fields |= dataclasses.asdict(self.program.delegation)
            fields |= estimate_fields(self.program.estimates)
            notes = (*self.program.notes, *self._cpu_notes(self.program), *notes)
        timed = dataclasses.replace(outcome, timings={**self._timings, **outcome.timings})
        return timed.to_result(
            self._provenance,
            message="\n".join([outcome.message, *notes]),
            operators=self._operators,
            operator_dtypes=self._operator_dtypes(outcome.evidence.bundle),
            facts=self.facts,
            shortcuts=sorted(self.session.shortcuts),
            **fields,
        )
