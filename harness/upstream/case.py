"""Follows the stages of one of ExecuTorch's testers, and takes its program to our verdict."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from executorch.backends.test.harness.stages import StageType
from torch.fx import GraphModule

from harness.core.errors import UsageError
from harness.core.settings import Settings, mixed_seed
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs import fx
from harness.graphs.model import Example, ModelUnderTest
from harness.interfaces.backend import Backend
from harness.interfaces.target import Target
from harness.judging.bundle import FORWARD
from harness.judging.requirements import Requirements
from harness.judging.stated_tolerance import StatedTolerance
from harness.lowering.blame import blaming, stage_failure
from harness.lowering.stages import DelegateFacts
from harness.references.references import copy_module
from harness.results.exceptions import attach_verdict, require_pass, verdict_of
from harness.results.recording import current_recorder
from harness.results.result import Result
from harness.testing.arguments import as_arguments
from harness.testing.case_run import CaseRun
from harness.upstream.calls import ComparedCalls
from harness.upstream.precision import Precision, precision_of
from harness.upstream.steps import AdoptPartition, AdoptProgram, AdoptQuantized

# Ours for each of ExecuTorch's. `run_passes` belongs to the stage before it.
_STAGES = {
    StageType.QUANTIZE: Stage.QUANTIZE,
    StageType.EXPORT: Stage.EXPORT,
    StageType.TO_EDGE: Stage.TO_EDGE,
    StageType.TO_EDGE_TRANSFORM_AND_LOWER: Stage.PARTITION,
    StageType.PARTITION: Stage.PARTITION,
    StageType.TO_EXECUTORCH: Stage.TO_EXECUTORCH,
    StageType.SERIALIZE: Stage.TO_EXECUTORCH,
}


class FollowedCase:
    """One module on its way through ExecuTorch's stage objects.

    It keeps copies of the module and of the quantized graph that no later stage sees. Once the
    program is to be run, it hands those and the program to a `CaseRun`.

    Args:
        name: What the results are called outside pytest.
        choose_target: Returns the target for a graph of some precision.
        settings: The options of the run.
    """

    def __init__(
        self, name: str, choose_target: Callable[[Precision], Target], settings: Settings
    ) -> None:
        self._choose_target = choose_target
        self._settings = dataclasses.replace(settings, isolate=False)
        self._precision = Precision.FLOAT
        self._target = choose_target(self._precision)
        self._identity = current_recorder().identify(name, self._target.name)
        self._backend: Backend | None = None
        self._stage = Stage.EAGER
        self._stage_objects: list[Any] = []
        self._model: ModelUnderTest | None = None
        self._quantized: GraphModule | None = None
        self._is_calibrated = True
        self._is_training = False
        self._notes: list[str] = []
        self._program: AdoptProgram | None = None
        self._comparisons = 0
        self._timings: dict[str, float] = collections.defaultdict(float)
        self._run = self._new_run()
        self.results: list[Result] = []

    @contextlib.contextmanager
    def following(self, stage: Any, source: Any, inputs: Any) -> Iterator[None]:
        """Hold this while the stage object `stage` runs on `source`, the artifact before it."""
        __tracebackhide__ = True
        kind = stage.stage_type()
        self._stage = _STAGES.get(kind, self._stage)
        if kind is StageType.QUANTIZE:
            self._retarget(Precision.INT8)
        with self._recording(self._stage), contextlib.ExitStack() as scope:
            scope.callback(self._add_time, self._stage, time.monotonic())
            if kind in (StageType.QUANTIZE, StageType.EXPORT):
                self._keep_reference(stage, source, inputs)
            elif kind in (StageType.PARTITION, StageType.TO_EDGE_TRANSFORM_AND_LOWER):
                scope.enter_context(self._loaded_backend().partitioning())
            elif kind is StageType.TO_EXECUTORCH:
                # Read now, since `to_executorch` rewrites the edge program in place.
                with blaming(Stage.REFERENCE):
                    facts = DelegateFacts.read(self._loaded_backend(), source, {FORWARD: ()})
            yield
        if kind is StageType.EXPORT:
            self._retarget(precision_of(stage.graph_module))
        if kind is StageType.TO_EXECUTORCH:
            config = getattr(stage, "config", None)
            self._program = AdoptProgram(
                config, manager=stage.artifact, data=b"", edge=source, facts=facts
            )
        elif kind not in (StageType.QUANTIZE, StageType.SERIALIZE):
            self._stage_objects.append(stage)
        self._run.note_progress(self._stage)

    def checking(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which an exception is a failed check of the latest graph."""
        is_partitioned = self._stage in (Stage.PARTITION, Stage.TO_EXECUTORCH)
        return self._recording(self._stage, is_partitioned)

    def comparing_graphs(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which an exception shows that a stage has changed the values."""
        return self._recording(self._stage)

    def note_graph_check(self) -> None:
        """Tell the recorder that the test has looked at what a stage made."""
        self._run.note_graph_check()

    def require_compiler(self) -> Backend:
        """Return the back end. If its compiler is absent, record that and raise NotRunError."""
        __tracebackhide__ = True
        if absent := self._loaded_backend().missing_compiler():
            failure = Failure(Verdict.NOT_RUN, absent, stage=Stage.PARTITION)
            self._conclude([self._run.record_failure(failure)])
        return self._loaded_backend()

    def run(
        self,
        program: bytes,
        inputs: Any,
        tolerance: StatedTolerance,
        runs: int,
        generate: Callable[[], Iterator[Any]],
    ) -> None:
        """Run `program` on our devices, and record the results.

        Args:
            program: The .pte file, as the test has left it.
            inputs: The test's own, or None.
            tolerance: The test's own.
            runs: How many sets to draw from `generate`, if there are no `inputs`.
            generate: The tester's source of random inputs.

        Raises:
            VerdictError: The verdict is not a pass.
        """
        __tracebackhide__ = True
        if self._is_training and self._quantized is None:
            raise UsageError(
                "etconform's references come from the module in eval mode, so it cannot honour "
                "training=True for a float program that is run. Leave it out"
            )
        given = (
            () if inputs is None else (Example("given at run time", as_arguments(inputs), False),)
        )
        self._comparisons += 1
        seed = mixed_seed(self._settings.seed, self._identity.case, str(self._comparisons))
        calls = ComparedCalls(
            given,
            repeat=True,
            tolerance=tolerance,
            generate=generate,
            runs=runs,
            seed=seed,
            is_calibrated=self._is_calibrated and not self._is_training,
        )
        try:
            self._adopt(program)
            results = self._run.run(calls)
        except Failure as failure:
            results = [self._run.record_failure(failure)]
        self._conclude(results)

    def _adopt(self, data: bytes) -> None:
        assert self._program is not None
        if self._run.program is not None and self._run.program.data == data:
            return
        if self._run.session.history:
            self._run = self._new_run()
        self._run.run_stage(AdoptQuantized(self._quantized))
        # With a partitioner named, the program's settings are recorded and not held to the lab's.
        self._run.partition(AdoptPartition([], stages=tuple(self._stage_objects)))
        self._run.to_executorch(
            dataclasses.replace(self._program, data=data, notes=tuple(self._notes))
        )

    def _conclude(self, results: list[Result]) -> None:
        __tracebackhide__ = True
        self.results = results
        require_pass(results)

    def _keep_reference(self, stage: Any, source: torch.nn.Module, inputs: Any) -> None:
        """Copy the module that `quantize` or `export` is about to take."""
        if stage.stage_type() is StageType.QUANTIZE:
            # Training moves a batch norm's statistics away from the float model's.
            is_trained = getattr(stage, "is_qat", False)
            self._is_calibrated = getattr(stage, "calibrate", True) and not is_trained
        # One that cannot be copied still has graphs to check. Running it is an invalid_case.
        with contextlib.suppress(Exception):
            source = copy_module(source)
        if self._model is None:
            self._is_training = getattr(source, "training", False)
            self._model = ModelUnderTest(source, (Example("given", as_arguments(inputs), True),))
        elif isinstance(source, GraphModule):
            self._quantized = source
            if precision_of(source) is Precision.FLOAT and fx.computes_with_floats(source):
                self._notes.append("The quantizer left the whole model in float.")
        else:
            # torchao's `quantize_` leaves a module, which is then its own reference.
            self._model = dataclasses.replace(self._model, module=source)
        shapes = getattr(stage, "dynamic_shapes", None)
        self._model = dataclasses.replace(
            self._model, dynamic_shapes=shapes, derive=True, strict=True
        )

    def _retarget(self, precision: Precision) -> None:
        if precision is not self._precision:
            self._precision, self._target = precision, self._choose_target(precision)
            self._run = self._new_run()

    def _add_time(self, stage: Stage, started: float) -> None:
        self._timings[stage] += time.monotonic() - started

    def _with_timings(self, result: Result) -> Result:
        own = {stage: round(seconds, 4) for stage, seconds in self._timings.items()}
        return result.model_copy(update={"timings": {**result.timings, **own}})

    def _loaded_backend(self) -> Backend:
        """One back end sees the compiler at work, and later answers for the TOSA graphs."""
        self._backend = self._backend or self._target.load_backend()
        return self._backend

    def _made_model(self) -> ModelUnderTest:
        assert self._model is not None
        return self._model

    def _new_run(self) -> CaseRun:
        target = dataclasses.replace(self._target, load_backend=self._loaded_backend)
        requirements = Requirements(any_on_cpu=True)
        return CaseRun(
            target,
            self._made_model,
            self._identity,
            requirements,
            self._settings,
            self._with_timings,
        )

    @contextlib.contextmanager
    def _recording(self, stage: Stage, is_delegation_check: bool = False) -> Iterator[None]:
        """Record an exception as a verdict, and let it go on as it is: a test may expect it."""
        __tracebackhide__ = True
        try:
            yield
        except UsageError:
            raise
        except Failure as own:
            # etconform's own work has failed, which no test can expect.
            own.stage = own.stage or stage
            self._conclude([self._run.record_failure(own)])
        # Vela reports some errors by exiting.
        except (Exception, SystemExit) as error:
            # A check may be made of other checks.
            if verdict_of(error) is None:
                failure = stage_failure(stage, error)
                if is_delegation_check:
                    failure.verdict = Verdict.NOT_DELEGATED
                self.results = [self._run.record_failure(failure)]
                attach_verdict(error, self.results)
            raise
