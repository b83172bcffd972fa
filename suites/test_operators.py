"""Each operator in the table, on its usual operands. Together they cover what back ends declare."""

from harness import suite
from harness.interfaces.target import Target
from harness.operators import OPERATORS, TARGETS
from harness.traits.case import OperatorCase
from harness.traits.table import with_traits
from harness.traits.usage import Usage

# The table follows what the installed toolchain declares, and a must-pass list is fixed.
ON_MUST_PASS_LISTS = False


def _tier_on(usage: Usage, target: Target) -> str | None:
    if any(map(target.lacks, usage.needs)):
        return None
    return "standard" if target.name == "u85" else "full"


CASES = [
    OperatorCase.of(usage, _tier_on)
    for operator in OPERATORS
    for traits in ([], ["between"], ["kept"])
    if (usage := with_traits(operator, traits))
]

test_operator = suite(CASES, targets=TARGETS)
