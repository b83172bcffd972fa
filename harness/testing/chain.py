"""The chain of stages that the Tester and the suites' cases share."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from harness.core.errors import UsageError
from harness.core.operator_patterns import count_matches
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.model import Call
from harness.judging.bundle_files import replaceable_files, save_bundle
from harness.judging.requirements import tally
from harness.lowering.pass_stages import QuantizeIo, RunPasses
from harness.lowering.queries import GivenCalls, HasQuantizer, ListOperators
from harness.lowering.spool import spool
from harness.lowering.stages import (
    Export,
    Partition,
    Quantize,
    Step,
    ToEdge,
    ToExecutorch,
)
from harness.results.exceptions import StageOrderError, most_severe, require_pass
from harness.results.result import Result
from harness.testing.arguments import Methods, as_patterns
from harness.testing.case_run import CaseRun

AnyStep = TypeVar("AnyStep", bound=Step[Any])

# For each stage, those that may come directly before it.
_MAY_FOLLOW = {
    Stage.QUANTIZE: (Stage.EAGER,),
    Stage.EXPORT: (Stage.EAGER, Stage.QUANTIZE),
    Stage.TO_EDGE: (Stage.EXPORT,),
    Stage.PARTITION: (Stage.TO_EDGE,),
    Stage.TO_EXECUTORCH: (Stage.TO_EDGE, Stage.PARTITION),
}
_ORDER = "quantize, export, to_edge, partition, to_executorch, run_method_and_compare_outputs"


class Chain:
    """The stages as a test calls them. Each returns the chain, so that calls can follow on.

    A stage that does not pass raises `VerdictError`, an `AssertionError` that carries `.result`.
    One that is called out of order raises `StageOrderError`.

    Args:
        case_run: Runs the stages and records the results.
        methods: Those that go into the program.
        quantized_io: Whether the program takes and returns integers in place of floats.
        data_file: Whether its weights go to a .ptd file.
    """

    def __init__(
        self,
        case_run: CaseRun,
        methods: Methods,
        *,
        quantized_io: bool = False,
        data_file: bool = False,
    ) -> None:
        self._case_run = case_run
        self._methods = methods
        self._quantized_io = quantized_io
        self._data_file = data_file
        self._results: Sequence[Result] = ()

    def quantize(
        self,
        quantizer: Any = None,
        *,
        calibration: Iterable[Any] | None = None,
        per_channel: bool | None = None,
    ) -> Self:
        """Calibrate and quantize the module. On a float target, only a `quantizer` does so.

        Args:
            quantizer: A torchao quantizer, in place of the target's.
            calibration: Inputs or Calls to calibrate on, in place of the module's own inputs. A
                module with state takes them as one stream, and is reset afterwards. They are read
                once, and never held in memory together.
            per_channel: Whether the target's quantizer gives weights a scale for each channel.

        Raises:
            UsageError: `calibration` is empty, or `per_channel` comes with a `quantizer`.
        """
        __tracebackhide__ = True
        if quantizer is not None and per_channel is not None:
            raise UsageError("per_channel sets up the target's quantizer; set it in your own")
        samples = None
        if calibration is not None:
            self._require(Stage.QUANTIZE, Stage.EAGER)
            calls = (
                self._methods.example(own, "calibration", in_range=True) for own in calibration
            )
            if (first := next(calls, None)) is None:
                raise UsageError("The calibration data is empty. Give at least one set of inputs")
            with self._verdicts():
                if quantizer is not None or self._case_run.query(HasQuantizer()):
                    samples = spool(itertools.chain([first], calls))
        return self._advance(self._case_run.quantize, Quantize(quantizer, samples, per_channel))

    def export(self) -> Self:
        """Export the module with `torch.export`."""
        __tracebackhide__ = True
        return self._advance(self._case_run.run_stage, Export(self._data_file))

    def to_edge(self, config: Any = None) -> Self:
        """Choose the `EdgeCompileConfig`, or a dict of its arguments, for the next stage."""
        __tracebackhide__ = True
        return self._advance(self._case_run.run_stage, ToEdge(config))

    def run_passes(self, passes: Iterable[Any]) -> Self:
        """Run `passes`, classes or instances, after `export`, `to_edge` or `partition`."""
        __tracebackhide__ = True
        self._require("run_passes", Stage.EXPORT, Stage.TO_EDGE, Stage.PARTITION)
        with self._verdicts():
            self._case_run.run_stage(RunPasses(self._done[-1], list(passes)))
        return self

    def partition(self, partitioner: Any = None, *, legacy_to_backend: bool = False) -> Self:
        """Lower to the edge dialect, and compile what the partitioner takes.

        Args:
            partitioner: One or a list of them, in place of the target's.
            legacy_to_backend: Use `to_edge` and `to_backend`, not `to_edge_transform_and_lower`.
        """
        __tracebackhide__ = True
        self._quantize_io(Stage.TO_EDGE)
        return self._advance(self._case_run.partition, Partition(partitioner, legacy_to_backend))

    def to_edge_transform_and_lower(self, partitioner: Any = None, *, config: Any = None) -> Self:
        """Run `to_edge(config)` and then `partition(partitioner)`."""
        __tracebackhide__ = True
        self._require("to_edge_transform_and_lower", Stage.EXPORT)
        return self.to_edge(config).partition(partitioner)

    def to_executorch(self, config: Any = None) -> Self:
        """Make the program, with an `ExecutorchBackendConfig`. A repeated call does nothing."""
        __tracebackhide__ = True
        if self._done[-1] is Stage.TO_EXECUTORCH and config is None:
            return self
        if self._quantized_io and self._done[-1] is Stage.TO_EDGE:
            raise StageOrderError(f"quantized_io needs the stage partition. The order is: {_ORDER}")
        self._quantize_io(Stage.PARTITION)
        return self._advance(self._case_run.to_executorch, ToExecutorch(config, self._data_file))

    def run_method_and_compare_outputs(self, inputs: Any = None) -> Self:
        """Run the program on the first inputs and sets derived from them, or on `inputs` alone."""
        __tracebackhide__ = True
        self._require("run_method_and_compare_outputs", Stage.TO_EXECUTORCH)
        if inputs is None:
            return self._run(None)
        call = self._methods.example(inputs, "given at run time", in_range=False)
        return self._run(GivenCalls((call,), repeat=True))

    def run_calls(self, calls: Iterable[Call]) -> Self:
        """Load the program once, make `calls` in order, and compare the outputs of each.

        Raises:
            UsageError: `calls` is empty, or names a method that the program lacks.
        """
        __tracebackhide__ = True
        self._require("run_calls", Stage.TO_EXECUTORCH)
        return self._run(GivenCalls(self._methods.scenario(calls, in_range=False)))

    def check(self, operators: Iterable[Any]) -> Self:
        """Require each of `operators` to be in the latest stage's graph."""
        __tracebackhide__ = True
        return self._check_counts("check", dict.fromkeys(as_patterns(operators)))

    def check_not(self, operators: Iterable[Any]) -> Self:
        """Require none of `operators` to be in the latest stage's graph."""
        __tracebackhide__ = True
        return self._check_counts("check_not", dict.fromkeys(as_patterns(operators), 0))

    def check_count(self, counts: Mapping[Any, int]) -> Self:
        """Require the latest stage's graph to hold each operator as often as `counts` says."""
        __tracebackhide__ = True
        return self._check_counts(
            "check_count", dict(zip(as_patterns(counts), counts.values(), strict=True))
        )

    def save(self, folder: str | os.PathLike[str]) -> Self:
        """Save a bundle in `folder`. Raises UsageError if someone else's file is in the way."""
        __tracebackhide__ = True
        self._require("save", Stage.TO_EXECUTORCH)
        # Refuses someone else's folder before the references are worked out.
        replaceable_files(Path(folder))
        with self._verdicts():
            save_bundle(self._case_run.bundle(), Path(folder))
        return self

    def artifact(self, stage: str | None = None) -> Any:
        """Return the module, exported program or program manager of `stage`, or of the latest."""
        __tracebackhide__ = True
        if stage is not None and stage not in self._done:
            raise StageOrderError(f"'{stage}' has not run. These have: {', '.join(self._done)}")
        if len(self._done) == 1:
            raise StageOrderError(f"No stage has run. The order is: {_ORDER}")
        self._case_run.note_graph_check()
        with self._verdicts():
            return self._case_run.session.artifact(Stage(stage or self._done[-1]))

    @property
    def program(self) -> bytes:
        """The .pte file."""
        self._require("program", Stage.TO_EXECUTORCH)
        assert self._case_run.program is not None
        return self._case_run.program.data

    @property
    def data_files(self) -> Mapping[str, bytes]:
        """The .ptd files that go with the program, by name without the suffix."""
        self._require("data_files", Stage.TO_EXECUTORCH)
        assert self._case_run.program is not None
        return self._case_run.program.data_files

    @property
    def result(self) -> Result | None:
        """The latest verdict, if one has been reached."""
        return most_severe(self._results) if self._results else None

    @property
    def log(self) -> str:
        """What the toolchain has printed and logged."""
        return self._case_run.session.log

    @property
    def _done(self) -> list[Stage]:
        stages = (step.stage for step in self._case_run.session.history)
        return list(dict.fromkeys([Stage.EAGER, *stages]))

    def _run(self, given: GivenCalls | None) -> Self:
        __tracebackhide__ = True
        with self._verdicts():
            self._results = self._case_run.run(given)
        require_pass(self._results)
        return self

    def _quantize_io(self, stage: Stage) -> None:
        __tracebackhide__ = True
        if self._quantized_io and self._done[-1] is stage:
            with self._verdicts():
                self._case_run.run_stage(QuantizeIo(stage))

    def _advance(self, run: Callable[[AnyStep], object], step: AnyStep) -> Self:
        __tracebackhide__ = True
        self._require(step.stage, *_MAY_FOLLOW[step.stage])
        with self._verdicts():
            run(step)
        return self

    def _require(self, action: str, *stages: Stage) -> None:
        __tracebackhide__ = True
        if self._done[-1] not in stages:
            names = ["the start" if stage is Stage.EAGER else stage for stage in stages]
            last = "no stage has run" if len(self._done) == 1 else f"the last was {self._done[-1]}"
            raise StageOrderError(
                f"{action} comes directly after {' or '.join(names)}, but {last}. "
                f"The order is: {_ORDER}"
            )

    def _check_counts(self, action: str, counts: Mapping[str, int | None]) -> Self:
        """A count of None stands for at least one."""
        __tracebackhide__ = True
        self._require(action, *_MAY_FOLLOW)
        stage = self._done[-1]
        if counts:
            self._case_run.note_graph_check()
        with self._verdicts():
            names = self._case_run.query(ListOperators(stage))
            for pattern, wanted in counts.items():
                found = count_matches(pattern, names)
                if found == wanted or (wanted is None and found):
                    continue
                message = (
                    f"{action} found {found} of '{pattern}', expected "
                    f"{'at least 1' if wanted is None else wanted}. The graph holds: {tally(names)}"
                )
                partitioned = Stage.PARTITION in self._done
                verdict = Verdict.NOT_DELEGATED if partitioned else Verdict.LOWERING_ERROR
                raise Failure(verdict, message, stage=stage)
        return self

    @contextlib.contextmanager
    def _verdicts(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except Failure as failure:
            self._results = [self._case_run.record_failure(failure)]
            require_pass(self._results)
