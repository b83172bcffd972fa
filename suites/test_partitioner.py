"""XnnpackPartitioner's modes. Each must delegate exactly what it should, and compute the same."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from executorch.backends.xnnpack.partition import xnnpack_partitioner as xnnpack
from executorch.backends.xnnpack.partition.config import gemm_configs, generic_node_configs
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
    XnnpackPartitioner as Partitioner,
)
from torch import nn

from harness import Case, Input, suite
from harness.chain import Chain
from harness.verdicts import Failure, Stage, Verdict
from suites.parts import Function

FLOAT, STATIC, DYNAMIC = (
    ConfigPrecisionType.FP32,
    ConfigPrecisionType.STATIC_QUANT,
    ConfigPrecisionType.DYNAMIC_QUANT,
)
# What `network` holds on the CPU when nothing is delegated.
LINEARS, SIGMOID, ADD = {"aten.addmm": 2}, {"aten.sigmoid": 1}, {"aten.add": 1}
# Whatever stays with those on the CPU.
HELPERS = ("aten.permute_copy", "quantized_decomposed")
WARNING = "You are using the deprecated 'to_edge() + to_backend()' workflow"


def network() -> nn.Module:
    def forward(first: nn.Module, second: nn.Module, x: torch.Tensor) -> Any:
        return second(torch.sigmoid(first(x))) + x

    return Function(forward, nn.Linear(16, 24), nn.Linear(24, 16))


def mode(
    name: str,
    make: Callable[[], Any],
    delegates: int,
    left: Mapping[str, int] | None = None,
    **options: Any,
) -> Case:
    """`left` counts each of the network's operators that must stay on the CPU."""
    counts = dict.fromkeys([*LINEARS, *SIGMOID, *ADD], 0) | dict(left or {})

    def stages(chain: Chain) -> None:
        chain.quantize().export().to_edge().partition(make()).check_count(counts)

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
    def stages(chain: Chain) -> None:
        chain.export().to_edge().partition(legacy_to_backend=legacy)
        if (WARNING in chain.log) != legacy:
            message = f"The partitioner {'did not warn' if legacy else 'warned'} of to_backend"
            raise Failure(Verdict.LOWERING_ERROR, message, stage=Stage.PARTITION)

    return Case(name, network, [Input((4, 16))], delegates=1, stages=stages)


class Overlapping(Partitioner):  # type: ignore[misc]
    """The built-in configs merge what overlaps, so this has to repeat a match itself."""

    def get_matched_nodes_from_configs(self, program: Any) -> Any:
        matches = super().get_matched_nodes_from_configs(program)
        return [*matches, matches[0]]


class AfterRefusingOverlaps(Partitioner):  # type: ignore[misc]
    """Partitions one operator at a time, but only once matches that overlap have been refused."""

    def __init__(self) -> None:
        super().__init__(per_op_mode=True)

    def generate_partitions(self, program: Any) -> Any:
        try:
            Overlapping(per_op_mode=True).generate_partitions(program)
        except RuntimeError as error:
            if "no overlaps" in str(error):
                return super().generate_partitions(program)
            raise
        raise Failure(
            Verdict.LOWERING_ERROR, "Overlapping matches were accepted", stage=Stage.PARTITION
        )


test_float = suite(
    [
        mode("default", Partitioner, 1, tier="smoke"),
        mode("per_op", lambda: Partitioner(per_op_mode=True), 4),
        mode("per_op_refuses_overlaps", AfterRefusingOverlaps, 4),
        mode("only_linear", lambda: Partitioner([gemm_configs.LinearConfig]), 2, SIGMOID | ADD),
        mode(
            "only_add", lambda: Partitioner([generic_node_configs.AddConfig]), 1, LINEARS | SIGMOID
        ),
        mode("float_precision", lambda: Partitioner(config_precisions=FLOAT), 1),
        mode("float_subclass", xnnpack.XnnpackFloatingPointPartitioner, 1),
        mode(
            "static_subclass_takes_no_float",
            xnnpack.XnnpackQuantizedPartitioner,
            0,
            LINEARS | SIGMOID | ADD,
        ),
        route("current_route_is_silent", legacy=False),
        route("older_route_warns", legacy=True),
    ],
    targets=["xnnpack"],
)

test_static = suite(
    [
        mode("static_default", Partitioner, 1),
        mode("static_precision", lambda: Partitioner(config_precisions=STATIC), 2, SIGMOID),
        mode("static_subclass", xnnpack.XnnpackQuantizedPartitioner, 2, SIGMOID),
    ],
    targets=["xnnpack_int8"],
)

test_dynamic = suite(
    [
        mode("dynamic_default", Partitioner, 1),
        mode(
            "dynamic_per_op",
            lambda: Partitioner(config_precisions=DYNAMIC, per_op_mode=True),
            2,
            SIGMOID | ADD,
        ),
        mode("dynamic_subclass", xnnpack.XnnpackDynamicallyQuantizedPartitioner, 2, SIGMOID | ADD),
    ],
    targets=["xnnpack_dynamic"],
)
