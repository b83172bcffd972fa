"""XnnpackPartitioner in each of its modes. Imported only by the cases that use one."""

from collections.abc import Callable
from typing import Any

from executorch.backends.xnnpack.partition import xnnpack_partitioner as xnnpack
from executorch.backends.xnnpack.partition.config import gemm_configs, generic_node_configs
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
    XnnpackPartitioner as Partitioner,
)

from harness.core.verdicts import Failure, Stage, Verdict

FLOAT, STATIC, DYNAMIC = (
    ConfigPrecisionType.FP32,
    ConfigPrecisionType.STATIC_QUANT,
    ConfigPrecisionType.DYNAMIC_QUANT,
)


class Overlapping(Partitioner):  # type: ignore[misc]
    """The built-in configs merge what overlaps, so this has to repeat a match itself."""

    def get_matched_nodes_from_configs(self, program: Any) -> Any:
        """Return the matches, with the first one twice."""
        matches = super().get_matched_nodes_from_configs(program)
        return [*matches, matches[0]]


class AfterRefusingOverlaps(Partitioner):  # type: ignore[misc]
    """Partitions one operator at a time, but only once matches that overlap have been refused."""

    def __init__(self) -> None:
        super().__init__(per_op_mode=True)

    def generate_partitions(self, program: Any) -> Any:
        """Require that overlapping matches are refused, then partition as usual."""
        try:
            Overlapping(per_op_mode=True).generate_partitions(program)
        except RuntimeError as error:
            if "no overlaps" in str(error):
                return super().generate_partitions(program)
            raise
        raise Failure(
            Verdict.LOWERING_ERROR, "Overlapping matches were accepted", stage=Stage.PARTITION
        )


MODES: dict[str, Callable[[], Any]] = {
    **dict.fromkeys(("default", "static_default", "dynamic_default"), Partitioner),
    "per_op": lambda: Partitioner(per_op_mode=True),
    "per_op_refuses_overlaps": AfterRefusingOverlaps,
    "only_linear": lambda: Partitioner([gemm_configs.LinearConfig]),
    "only_add": lambda: Partitioner([generic_node_configs.AddConfig]),
    "float_precision": lambda: Partitioner(config_precisions=FLOAT),
    "float_subclass": xnnpack.XnnpackFloatingPointPartitioner,
    "static_subclass_takes_no_float": xnnpack.XnnpackQuantizedPartitioner,
    "static_precision": lambda: Partitioner(config_precisions=STATIC),
    "static_subclass": xnnpack.XnnpackQuantizedPartitioner,
    "dynamic_per_op": lambda: Partitioner(config_precisions=DYNAMIC, per_op_mode=True),
    "dynamic_subclass": xnnpack.XnnpackDynamicallyQuantizedPartitioner,
}
