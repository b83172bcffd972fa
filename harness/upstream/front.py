"""What our three testers add to ExecuTorch's: a record of each stage, and our run and verdict."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from executorch.backends.test.harness import Tester as BaseTester
from executorch.backends.test.harness.stages import StageType

from harness.core.errors import UsageError
from harness.core.settings import Settings
from harness.interfaces.target import Target
from harness.judging.stated_tolerance import StatedTolerance
from harness.results.exceptions import most_severe
from harness.results.recording import current_recorder
from harness.results.result import Result
from harness.upstream.case import FollowedCase
from harness.upstream.precision import Precision

_PROGRAM_STAGES = (StageType.TO_EXECUTORCH, StageType.SERIALIZE)
# The methods by which a test could change ExecuTorch's comparison.
_COMPARISONS = ("_calculate_reference_output", "_compare_outputs", "_assert_outputs_equal")


class Front(BaseTester):  # type: ignore[misc]
    """Comes before one of ExecuTorch's testers among a class's bases, and takes its arguments.

    The stages and the checks of graphs stay ExecuTorch's, and raise what they always do. A failure
    is recorded as a verdict too. The program is run and judged by our engine alone.
    """

    __test__ = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._is_looking = False
        super().__init__(*arguments, **options)
        self._settings = self._own_settings(current_recorder().settings)
        name = type(self.original_module).__name__
        self._case = FollowedCase(name, self._target_for, self._settings)
        self._is_looking = True

    def _target_for(self, precision: Precision) -> Target:
        """Return the target whose devices run this tester's programs, at `precision`."""
        raise NotImplementedError

    def _own_settings(self, settings: Settings) -> Settings:
        """Return the run's `settings`, with any that the tester's arguments change."""
        return settings

    @property
    def result(self) -> Result | None:
        """The latest verdict, if one has been reached."""
        return most_severe(self._case.results) if self._case.results else None

    @property
    def stages(self) -> dict[Any, Any]:
        """ExecuTorch's stage objects. Every look at a graph or an artifact comes through here."""
        if self._is_looking:
            self._case.note_graph_check()
        return self._stages

    @stages.setter
    def stages(self, stages: dict[Any, Any]) -> None:
        self._stages = stages

    def check(self, input: Any) -> Self:
        """Require each string to be in the code of the latest graph."""
        return self._checked(super().check, input)

    def check_not(self, input: Any) -> Self:
        """Require no string to be in the code of the latest graph."""
        return self._checked(super().check_not, input)

    def check_count(self, input: Any) -> Self:
        """Require each string to be in the code of the latest graph as often as is given."""
        return self._checked(super().check_count, input)

    def check_node_count(self, input: Any) -> Self:
        """Require the latest graph to call each operator object as often as is given."""
        return self._checked(super().check_node_count, input)

    def dump_artifact(self, *arguments: Any, **options: Any) -> Self:
        """Print a stage's artifact, or write it to a file. That checks nothing."""
        with self._unobserved():
            super().dump_artifact(*arguments, **options)
        return self

    def run_method_and_compare_outputs(
        self,
        stage: Any = None,
        inputs: Any = None,
        num_runs: int = 1,
        atol: float = 1e-3,
        rtol: float = 1e-3,
        qtol: float = 0,
        statistics_callback: Any = None,
        artifact_dir: Any = None,
        artifact_name: Any = None,
        **options: Any,
    ) -> Self:
        """Run the program on our devices, and hold it to our rule and to the given tolerance.

        A stage before `to_executorch` has no program. ExecuTorch then compares its graph in
        PyTorch, which can fail the test, and is never recorded as a pass.

        Raises:
            VerdictError: The program's verdict is not a pass.
            UsageError: An argument is wrong, or cannot be honoured.
        """
        __tracebackhide__ = True
        options |= {"statistics_callback": statistics_callback}
        options |= {"artifact_dir": artifact_dir, "artifact_name": artifact_name}
        if not self._runs_program(stage or self.cur, options):
            with self._case.comparing_graphs():
                compare = super().run_method_and_compare_outputs
                compare(stage, inputs, num_runs, atol, rtol, qtol, **options)
            return self
        for name, value in options.items():
            if value is not None:
                raise UsageError(
                    f"etconform runs and judges the program itself, so it cannot honour {name}. "
                    "Leave it out, or keep ExecuTorch's tester for this test"
                )
        if not isinstance(num_runs, int) or num_runs < 1:
            raise UsageError(f"num_runs must be a whole number from 1 up, not {num_runs!r}")
        tolerance = _tolerance(atol=atol, rtol=rtol, qtol=qtol)
        program = self._program(stage or self.cur)
        self._case.run(program, inputs, tolerance, num_runs, self.generate_random_inputs)
        return self

    def _runs_program(self, stage: Any, options: dict[str, Any]) -> bool:
        """Say whether a comparison is of the program. It may remove `options` that it honours."""
        return stage in _PROGRAM_STAGES

    def _program(self, kind: Any) -> bytes:
        if (stage := self._stages[kind]) is None:
            raise UsageError(f"The stage {kind.name.lower()} has not run, so it has no program")
        if not stage.run_artifact.__module__.startswith("executorch.backends."):
            raise UsageError(
                f"etconform runs the program on its own devices, so it cannot honour "
                f"{type(stage).__name__}.run_artifact. Choose a device with --device"
            )
        for name in _COMPARISONS:
            if not getattr(self, name).__module__.startswith("executorch.backends."):
                raise UsageError(
                    f"etconform judges the program itself, so it cannot honour your own {name}. "
                    "Leave it out, or keep ExecuTorch's tester for this test"
                )
        return bytes(stage.artifact if kind is StageType.SERIALIZE else stage.artifact.buffer)

    def _run_stage(self, stage_instance: Any, *arguments: Any, **options: Any) -> Self:
        __tracebackhide__ = True
        self._require_own_partitioners(stage_instance)
        with self._unobserved(), contextlib.ExitStack() as self._stage_scope:
            super()._run_stage(stage_instance, *arguments, **options)
        return self

    def _pre(self, stage: Any) -> Any:
        """Follow a stage only once ExecuTorch has accepted its place in the order."""
        source = super()._pre(stage)
        # Arm's constructor stores the module as a stage.
        if stage.stage_type() is not StageType.INITIAL_MODEL:
            following = self._case.following(stage, source, self.example_inputs)
            self._stage_scope.enter_context(following)
        return source

    def _require_own_partitioners(self, stage: Any) -> None:
        """Refuse a stage object that would lower for XNNPACK under another target's name."""
        partitioners = getattr(stage, "partitioners", None) or [getattr(stage, "partitioner", None)]
        if any(".xnnpack." in type(own).__module__ for own in partitioners):
            raise UsageError(
                f"This {type(stage).__name__} has XNNPACK's partitioner, which "
                f"{type(self).__name__} cannot honour. Give it the back end's own"
            )

    def _checked(self, check: Any, *arguments: Any, **options: Any) -> Self:
        __tracebackhide__ = True
        with self._case.checking():
            check(*arguments, **options)
        return self

    @contextlib.contextmanager
    def _unobserved(self) -> Iterator[None]:
        """Within this, a use of `stages` is the tester's own, and no check by the test."""
        __tracebackhide__ = True
        before, self._is_looking = self._is_looking, False
        try:
            yield
        finally:
            self._is_looking = before


def _tolerance(**sizes: Any) -> StatedTolerance:
    try:
        return StatedTolerance(**{name: float(size) for name, size in sizes.items()})
    except (TypeError, ValueError):
        given = ", ".join(f"{name}={size!r}" for name, size in sizes.items())
        raise UsageError(f"A tolerance must be a finite number from 0 up. Got {given}") from None
