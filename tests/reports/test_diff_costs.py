"""`etconform diff` on memory and estimated cycles."""

import pytest

from tests.reports.test_diff import diff  # noqa: F401
from tests.sample_results import result

MEMORY, CYCLES = "Drift in memory", "Drift in estimated cycles"


def costing(scratch=1000, cycles=1000, fast_scratch=0, **fields):
    memory = {"scratch": scratch, "fast_scratch": fast_scratch}
    return result(memory=memory, estimates={"cycles": cycles}, **fields)


@pytest.mark.parametrize(
    ("new", "options", "status", "sections"),
    [
        (costing(scratch=1500), [], 0, [MEMORY]),
        (costing(scratch=1020), [], 0, []),
        (costing(scratch=1020), ["--max-growth=1"], 1, [MEMORY]),
        (costing(scratch=1100), ["--max-growth=10%"], 0, [MEMORY]),
        (costing(cycles=1101), ["--max-growth=10"], 1, [CYCLES]),
        (costing(cycles=500), ["--max-growth=0"], 0, [CYCLES]),
        (costing(fast_scratch=16), ["--max-growth=50"], 1, [MEMORY]),
        (costing(2000, verdict="does_not_fit"), [], 1, ["New failures", MEMORY]),
        # A run without the figures cannot show that they have not grown.
        (result(), ["--max-growth=10"], 1, []),
        (result(), [], 0, []),
    ],
)
def test_growth(diff, new, options, status, sections):  # noqa: F811
    assert diff([costing()], [new], *options)[:2] == (status, sections)
