"""XNNPACK's tester, and its stage objects under the names that ExecuTorch gives them."""

from typing import Any

from executorch.backends.test.harness.stages import StageType
from executorch.backends.xnnpack.test import tester
from executorch.backends.xnnpack.test.tester import (
    Export,
    Partition,
    Quantize,
    RunPasses,
    Serialize,
    ToEdge,
    ToEdgeTransformAndLower,
    ToExecutorch,
)

from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.upstream.front import Front
from harness.upstream.precision import Precision

__all__ = [
    "Export",
    "Partition",
    "Quantize",
    "RunPasses",
    "Serialize",
    "StageType",
    "Tester",
    "ToEdge",
    "ToEdgeTransformAndLower",
    "ToExecutorch",
    "XnnpackTester",
]

_TARGETS = {Precision.FLOAT: "xnnpack", Precision.DYNAMIC: "xnnpack_dynamic"}


class XnnpackTester(Front, tester.Tester):  # type: ignore[misc]
    """XNNPACK's `Tester`, on the target that the exported graph's precision calls for."""

    def _target_for(self, precision: Precision) -> Target:
        return load_target(_TARGETS.get(precision, "xnnpack_int8"), self._settings.lab)

    def _require_own_partitioners(self, stage: Any) -> None:
        """XNNPACK's partitioner is this tester's own."""


Tester = XnnpackTester
