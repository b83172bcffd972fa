"""ExecuTorch's own testers, with their programs run and judged by etconform.

Each name is imported on first use, so that a test pays only for its own back end.
"""

import importlib
from typing import Any

from harness.core.heavy_imports import heavy_imports
from harness.core.supported import require_supported_executorch

_MODULES = {
    **dict.fromkeys(("XnnpackTester", "Tester", "Quantize", "Export", "ToEdge"), "xnnpack"),
    **dict.fromkeys(("RunPasses", "Partition", "ToEdgeTransformAndLower"), "xnnpack"),
    **dict.fromkeys(("ToExecutorch", "Serialize", "StageType"), "xnnpack"),
    **dict.fromkeys(("ArmTester", "TosaPipelineFP", "TosaPipelineINT", "VgfPipeline"), "arm"),
    **dict.fromkeys(("EthosU55PipelineINT", "EthosU65PipelineINT", "EthosU85PipelineINT"), "arm"),
    **dict.fromkeys(("PassPipeline", "TransformAnnotationPassPipeline"), "arm"),
    **dict.fromkeys(("OpNotSupportedPipeline", "QuantizationPipeline"), "arm"),
    "SamsungTester": "samsung",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness.upstream' has no attribute '{name}'")
    require_supported_executorch()
    with heavy_imports():
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
