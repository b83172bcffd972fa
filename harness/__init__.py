"""etconform's public surface. Whatever is not named here may change in any release.

PYTEST_DONT_REWRITE: pytest may start twice in a process, and would warn that it cannot.
"""

import importlib
from typing import TYPE_CHECKING, Any

from harness.heavy_imports import heavy_imports

if TYPE_CHECKING:
    from harness.cases import Case, suite
    from harness.errors import UsageError
    from harness.inputs import Input
    from harness.lowering.backend import Backend
    from harness.raised import StageOrderError, VerdictError
    from harness.result import Result
    from harness.target import Device, DeviceKind, Execution, Job, Target
    from harness.tester import Tester, check
    from harness.values import Spec, Value
    from harness.verdicts import Failure, Verdict

__all__ = [
    "Backend",
    "Case",
    "Device",
    "DeviceKind",
    "Execution",
    "Failure",
    "Input",
    "Job",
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
    "Case": "cases",
    "Input": "inputs",
    "suite": "cases",
    "UsageError": "errors",
    "StageOrderError": "raised",
    "VerdictError": "raised",
    "Result": "result",
    "Tester": "tester",
    "check": "tester",
    "Verdict": "verdicts",
    # For a vendor's own target.
    "Backend": "lowering.backend",
    "Failure": "verdicts",
    **dict.fromkeys(("Device", "DeviceKind", "Execution", "Job", "Target"), "target"),
    **dict.fromkeys(("Spec", "Value"), "values"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    if _MODULES[name] in ("cases", "tester"):
        from harness.supported import require_supported_executorch

        require_supported_executorch()
    with heavy_imports():
        globals()[name] = getattr(importlib.import_module(f"harness.{_MODULES[name]}"), name)
    return globals()[name]
