"""Each overload of ExecuTorch's edge dialect, with each combination of dtypes."""

from harness import suite
from harness.suites.dtypes.calls import CALLS
from harness.suites.dtypes.cells import cells

test_dtype_matrix = suite(
    [cell for overload, call in sorted(CALLS.items()) for cell in cells(overload, call)],
    targets=["cpu", "xnnpack", "tosa_fp"],
)
