"""Each operator in the table, on its usual operands. Together they cover what back ends declare."""

from harness import suite
from harness.interfaces.target import Target
from harness.operators import OPERATORS, TARGETS
from harness.traits.case import OperatorCase
from harness.traits.table import with_traits
from harness.traits.usage import Usage

# The table follows what the installed toolchain declares, and a must-pass list is fixed.
ON_MUST_PASS_LISTS = False


# Arm turns each of these into a long chain of operators that other cases execute too.
_SLOW_ON_ARM = {
    *("batch_norm", "batch_norm_with_buffers", "group_norm"),
    *("layer_norm", "layer_norm_of_two_axes"),
    *("log_softmax", "logit", "mean_of_row", "softmax", "var", "var_correction", "var_unbiased"),
}


def _tier_on(usage: Usage, target: Target) -> str | None:
    if any(map(target.lacks, usage.needs)):
        return None
    return "standard" if target.name == "u85" and usage.name not in _SLOW_ON_ARM else "full"


CASES = [
    OperatorCase.of(usage, _tier_on)
    for operator in OPERATORS
    for traits in ([], ["between"], ["kept"])
    if (usage := with_traits(operator, traits))
]

test_operator = suite(CASES, targets=TARGETS)
