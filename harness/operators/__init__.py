"""The table of operators, with a file for each family. The suites `operators` and `traits` read it.

To cover another operator, add a row to its family.
"""

from harness.core.errors import UsageError, choices
from harness.operators import (
    activations,
    arithmetic,
    control_flow,
    convolutions,
    factories,
    indexing,
    logic,
    movement,
    normalizations,
    pooling,
    products,
    quantization,
    reductions,
    unary,
)
from harness.traits.case import OperatorCase
from harness.traits.operators import Operator
from harness.traits.table import TRAITS, with_traits

_FAMILIES = (
    *(activations, arithmetic, control_flow, convolutions, factories, indexing, logic, movement),
    *(normalizations, pooling, products, quantization, reductions, unary),
)
OPERATORS: tuple[Operator, ...] = tuple(row for family in _FAMILIES for row in family.OPERATORS)
# The targets whose features name every row that they lack.
TARGETS = ("cpu", "portable", "tosa_*", "u?5", "xnnpack*")
_BY_NAME = {operator.name: operator for operator in OPERATORS}


def operator_case(name: str) -> OperatorCase:
    """Return the case for an operator and any traits, such as `remainder-int32-signs`.

    Raises:
        UsageError: The operator or a trait is unknown, or a trait does not apply.
    """
    first, *traits = name.split("-")
    if (operator := _BY_NAME.get(first)) is None:
        raise UsageError(f"There is no operator '{first}'. {choices(first, _BY_NAME)}")
    known = [*operator.variants, *(trait for kind in TRAITS.values() for trait in kind)]
    for trait in traits:
        if trait not in known:
            raise UsageError(f"There is no trait '{trait}'. {choices(trait, known)}")
    if (usage := with_traits(operator, traits)) is None:
        raise UsageError(f"The traits of '{name}' do not all apply to {first}. Leave some out")
    return OperatorCase.of(usage)
