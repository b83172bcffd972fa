"""etconform's public surface. Whatever is not named here may change in any release.

PYTEST_DONT_REWRITE: pytest may start twice in a process, and would warn that it cannot.
"""

import importlib
from typing import TYPE_CHECKING, Any

from harness.core.heavy_imports import heavy_imports

if TYPE_CHECKING:
    from harness.core.errors import UsageError
    from harness.core.values import Spec, Value
    from harness.core.verdicts import Failure, Verdict
    from harness.graphs.inputs import Input
    from harness.graphs.model import Call
    from harness.interfaces.backend import Backend
    from harness.interfaces.device import Device, DeviceKind, Execution, Job, JobCall
    from harness.interfaces.target import Target
    from harness.results.exceptions import StageOrderError, VerdictError
    from harness.results.result import Result
    from harness.testing.cases import Case, suite
    from harness.testing.tester import Tester, check

__all__ = [
    "Backend",
    "Call",
    "Case",
    "Device",
    "DeviceKind",
    "Execution",
    "Failure",
    "Input",
    "Job",
    "JobCall",
    "Result",
    "Spec",
    "StageOrderError",
    "Target",
    "Tester",
    "UsageError",
    "Value",
    "Verdict",
    "VerdictError",
    "check",
    "suite",
]

# Imported on first use, since judging and reporting must not pay for torch.
_MODULES = {
    **dict.fromkeys(("Tester", "check"), "testing.tester"),
    **dict.fromkeys(("Case", "suite"), "testing.cases"),
    "Call": "graphs.model",
    "Input": "graphs.inputs",
    "Result": "results.result",
    "UsageError": "core.errors",
    **dict.fromkeys(("StageOrderError", "VerdictError"), "results.exceptions"),
    **dict.fromkeys(("Failure", "Verdict"), "core.verdicts"),
    # For a vendor's own target.
    "Backend": "interfaces.backend",
    "Target": "interfaces.target",
    **dict.fromkeys(("Device", "DeviceKind", "Execution"), "interfaces.device"),
    **dict.fromkeys(("Job", "JobCall"), "interfaces.device"),
    **dict.fromkeys(("Spec", "Value"), "core.values"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    if _MODULES[name].startswith("testing."):
        from harness.core.supported import require_supported_executorch

        require_supported_executorch()
    with heavy_imports():
        globals()[name] = getattr(importlib.import_module(f"harness.{_MODULES[name]}"), name)
    return globals()[name]
