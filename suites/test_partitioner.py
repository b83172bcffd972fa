"""XnnpackPartitioner's modes. Each must delegate exactly what it should, and compute the same."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from harness import Case, Input, suite
from harness.core.verdicts import Failure, Stage, Verdict
from harness.lowering.toolchain_state import importing_toolchain
from harness.suites.parts import Function
from harness.testing.chain import Chain

# What `network` holds on the CPU when nothing is delegated.
LINEARS, SIGMOID, ADD = {"aten.addmm": 2}, {"aten.sigmoid": 1}, {"aten.add": 1}
# Whatever stays with those on the CPU.
HELPERS = ("aten.permute_copy", "quantized_decomposed")
WARNING = "You are using the deprecated 'to_edge() + to_backend()' workflow"


def network() -> nn.Module:
    """Build two linear layers, with a sigmoid between them and a residual sum."""

    def forward(first: nn.Module, second: nn.Module, x: torch.Tensor) -> Any:
        return second(torch.sigmoid(first(x))) + x

    return Function(forward, nn.Linear(16, 24), nn.Linear(24, 16))


def mode(name: str, delegates: int, left: Mapping[str, int] | None = None, **options: Any) -> Case:
    """Make a case for the partitioner `name` of `MODES`, which must make `delegates` calls.

    `left` counts the operators that must stay on the CPU, and `options` go to the Case.
    """
    counts = dict.fromkeys([*LINEARS, *SIGMOID, *ADD], 0) | dict(left or {})

    def stages(chain: Chain) -> None:
        with importing_toolchain():
            from harness.suites.xnnpack_partitioners import MODES

        chain.quantize().export().to_edge().partition(MODES[name]()).check_count(counts)

    on_cpu = [*left, *HELPERS] if left else []
    return Case(
        name,
        network,
        [Input((4, 16))],
        delegates=delegates,
        on_cpu=on_cpu,
        stages=stages,
        **options,
    )


def route(name: str, *, legacy: bool) -> Case:
    """Make a case that requires the partitioner to warn on the `legacy` route, and only there."""

    def stages(chain: Chain) -> None:
        chain.export().to_edge().partition(legacy_to_backend=legacy)
        if (WARNING in chain.log) != legacy:
            message = f"The partitioner {'did not warn' if legacy else 'warned'} of to_backend"
            raise Failure(Verdict.LOWERING_ERROR, message, stage=Stage.PARTITION)

    return Case(name, network, [Input((4, 16))], delegates=1, stages=stages)


test_float = suite(
    [
        mode("default", 1, tier="smoke"),
        mode("per_op", 4),
        mode("per_op_refuses_overlaps", 4),
        mode("only_linear", 2, SIGMOID | ADD),
        mode("only_add", 1, LINEARS | SIGMOID),
        mode("float_precision", 1),
        mode("float_subclass", 1),
        mode("static_subclass_takes_no_float", 0, LINEARS | SIGMOID | ADD),
        route("current_route_is_silent", legacy=False),
        route("older_route_warns", legacy=True),
    ],
    targets=["xnnpack"],
)

test_static = suite(
    [
        mode("static_default", 1),
        mode("static_precision", 2, SIGMOID),
        mode("static_subclass", 2, SIGMOID),
    ],
    targets=["xnnpack_int8"],
)

test_dynamic = suite(
    [
        mode("dynamic_default", 1),
        mode("dynamic_per_op", 2, SIGMOID | ADD),
        mode("dynamic_subclass", 2, SIGMOID | ADD),
    ],
    targets=["xnnpack_dynamic"],
)
