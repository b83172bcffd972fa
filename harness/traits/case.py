"""A conformance case that is made from one usage of an operator."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import torch

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.fx import DELEGATE_CALL
from harness.graphs.model import ModelUnderTest
from harness.interfaces.target import Target
from harness.lowering.queries import ListOperators
from harness.lowering.toolchain_state import importing_toolchain
from harness.results.result import Result
from harness.testing.cases import Case
from harness.testing.chain import Chain
from harness.traits.usage import Usage

TierOn = Callable[[Usage, Target], str | None]


@dataclass(frozen=True)
class OperatorCase(Case):
    """A case whose module and input sets come from a `Usage`.

    Attributes:
        usage: How the operator is used.
        tier_on: Returns the smallest tier that runs it on a target, or None if none does.
    """

    usage: Usage = field(kw_only=True)
    tier_on: TierOn = field(kw_only=True)

    @classmethod
    def of(cls, usage: Usage, tier_on: TierOn = lambda usage, target: "standard") -> Self:
        """Make the case. With a trait, a back end may decline the operator."""
        return cls(
            usage.name,
            lambda: usage.model().module,
            (),
            on_cpu="any" if usage.traits else (),
            needs=usage.needs,
            usage=usage,
            tier_on=tier_on,
        )

    def _tier_on(self, target: Target) -> str | None:
        return self.tier_on(self.usage, target)

    def _subject(self) -> ModelUnderTest:
        return self.usage.model()

    def _take_stages(self, chain: Chain) -> None:
        operator = self.usage.operator
        config: dict[str, object] = {} if operator.is_core else {"_check_ir_validity": False}
        if self.usage.is_kept:
            names = operator.keeps.split(".")
            config["preserve_ops"] = [functools.reduce(getattr, names, torch.ops.aten)]
        if operator.skips_dim_order:
            config["_skip_dim_order"] = True
        chain.quantize().export().to_edge(config or None).partition()
        if operator.writes_in_place:
            with importing_toolchain():
                from executorch.exir import ExecutorchBackendConfig

            chain.to_executorch(ExecutorchBackendConfig(run_reinplace_pass=True))

    def _before_run(self, chain: Chain, target: str) -> None:
        program = chain._case_run.program
        if self.usage.traits and program and program.must_delegate:
            operators = chain._case_run.query(ListOperators(Stage.TO_EXECUTORCH))
            if DELEGATE_CALL not in operators:
                message = "The partitioner declines this, so the program is that of the target cpu"
                raise Failure(Verdict.UNSUPPORTED, message, stage=Stage.PARTITION)

    def _review(self, result: Result) -> Result:
        if self.usage.traits and result.zeros_would_pass:
            message = f"The right answer is all zeros, which shows nothing. {result.message}"
            return result.model_copy(update={"verdict": Verdict.UNSUPPORTED, "message": message})
        return result
