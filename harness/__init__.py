"""etconform's public surface. Whatever is not named here may change in any release."""

import importlib
from typing import TYPE_CHECKING, Any

from harness.heavy_imports import heavy_imports

if TYPE_CHECKING:
    from harness.cases import Case, suite
    from harness.errors import UsageError
    from harness.inputs import Input
    from harness.raised import StageOrderError, VerdictError
    from harness.result import Result
    from harness.tester import Tester, check
    from harness.verdicts import Verdict

__all__ = [
    "Case",
    "Input",
    "Result",
    "StageOrderError",
    "Tester",
    "UsageError",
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
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    with heavy_imports():
        globals()[name] = getattr(importlib.import_module(f"harness.{_MODULES[name]}"), name)
    return globals()[name]
