"""The models of ExecuTorch's own operator suite, run from the installed package."""

import pytest

from harness import Case, suite
from harness.suites.upstream.cases import InstalledCases

# The cases change with the installed ExecuTorch, and a must-pass list is fixed.
ON_MUST_PASS_LISTS = False


# `suite` would list the cases at once. With `tier`, a smaller run never does.
@pytest.mark.etconform_suite(cases=InstalledCases(), targets=("*",), tier="full")
def test_upstream(case: Case, target: str) -> None:
    """Run one of upstream's models on one target."""
    __tracebackhide__ = True
    suite([case])(case, target)
