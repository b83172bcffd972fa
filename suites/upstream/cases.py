"""Makes cases of upstream's models, and judges a model that a back end does not take."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from harness import Case, Result, Verdict
from harness.core.verdicts import Failure, Stage
from harness.graphs.fx import CpuCall, is_computation
from harness.graphs.model import Example, ModelUnderTest
from harness.judging.requirements import tally
from harness.references.references import call_afresh
from harness.suites.upstream.models import SKIPS, UpstreamModel, find_models, operators_folder
from harness.testing.chain import Chain


@dataclass(frozen=True)
class UpstreamCase(Case):
    """A case whose module and inputs come from one of upstream's tests."""

    model: UpstreamModel = field(kw_only=True)

    @classmethod
    def of(cls, model: UpstreamModel) -> "UpstreamCase":
        """Return the case for `model`. Any of its operators may stay on the CPU, but not all."""
        return cls(
            model.id, lambda: model.build().module, (), tier="full", on_cpu="any", model=model
        )

    def _subject(self) -> ModelUnderTest:
        try:
            built = self.model.build()
        except SKIPS as skip:
            raise Failure(Verdict.UNSUPPORTED, f"ExecuTorch skips this test: {skip}") from None
        try:
            call_afresh(built.module, built.inputs)
        except Exception as error:
            message = f"Eager PyTorch refuses this model: {error}"
            raise Failure(Verdict.UNSUPPORTED, message) from None
        given, shapes = Example("given", built.inputs, True), built.options.get("dynamic_shapes")
        return ModelUnderTest(built.module, (given,), shapes, derive=True)

    def _before_run(self, chain: Chain, target: str) -> None:
        # With nothing delegated, the program is one that the CPU targets judge.
        run = chain._case_run
        assert run.program is not None
        found = run.program.delegation
        if run.program.must_delegate and not found.delegated:
            raise not_taken(found.why_on_cpu, run.declared_operators)

    def _review(self, result: Result) -> Result:
        # The inputs are upstream's, so an `invalid_case` would fail with nothing for us to mend.
        if result.zeros_would_pass:
            message = f"The right answer is all zeros, which shows nothing. {result.message}"
        elif (result.verdict, result.stage) == (Verdict.INVALID_CASE, Stage.EAGER):
            message = f"This model has no one right answer. {result.message}"
        else:
            return result
        return result.model_copy(update={"verdict": Verdict.UNSUPPORTED, "message": message})


def not_taken(calls: Sequence[CpuCall], declared: Collection[str]) -> Failure:
    """Return the verdict on a model of which a back end took nothing.

    Args:
        calls: The operator calls that are left on the CPU.
        declared: The operators that the back end declares. Empty if they are unknown.
    """
    work = [call for call in calls if is_computation(call.operator)]
    unexplained = [
        call.operator
        for call in work
        if not call.reasons and (call.operator in declared or not declared)
    ]
    if unexplained:
        claim = "declares" if declared else "does not say whether it takes"
        message = (
            f"Nothing was delegated. The back end {claim} {tally(unexplained)}, "
            "and its partitioner gave no reason"
        )
        return Failure(Verdict.NOT_DELEGATED, message, stage=Stage.PARTITION)
    reasons = dict.fromkeys(
        f"{call.operator}: {'; '.join(call.reasons) or 'not declared'}" for call in work
    )
    lines = reasons or ["The program computes nothing"]
    message = "\n".join(["The back end takes none of this model.", *lines])
    return Failure(Verdict.UNSUPPORTED, message, stage=Stage.PARTITION)


class InstalledCases:
    """The cases for the installed ExecuTorch. Its files are read when they are first listed."""

    @functools.cached_property
    def _cases(self) -> list[UpstreamCase]:
        return list(map(UpstreamCase.of, find_models(operators_folder())))

    def __iter__(self) -> Iterator[UpstreamCase]:
        """Yield the cases. Raises UsageError if ExecuTorch's tests are absent or do not load."""
        return iter(self._cases)
