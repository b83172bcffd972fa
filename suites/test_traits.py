"""Each operator in the table, crossed with the traits that break kernels.

Lowering is most of a case's cost, so one case holds several traits that seldom fail apart. The CPU
kernels and XNNPACK get every case. Arm's targets lower more slowly, and each gets a share.
"""

import zlib
from collections.abc import Iterator

import pytest

from harness import Case, suite
from harness.interfaces.target import Target
from harness.operators import OPERATORS, TARGETS
from harness.traits.case import OperatorCase
from harness.traits.operators import Operator
from harness.traits.table import with_traits
from harness.traits.usage import Usage

# The table follows what the installed toolchain declares, and a must-pass list is fixed.
ON_MUST_PASS_LISTS = False

# Each line is a case. A trait with `?` is left out where it does not apply, and of those with `|`
# between them, each operator gets one.
_COMBINATIONS = (
    "signs extremes",
    "infinities nan",
    "long offset",
    "float16 long? signs extremes",
    "bfloat16 long? signs",
    "float64? dynamic",
    "int8|uint8|int16 signs extremes",
    "int32|int64 signs extremes",
    "mixed_float16",
    "mixed_bfloat16",
    "mixed_integer",
    "scalars signs",
    "ranks? ones widths broadcast? negatives?",
    "rank0? empty?",
    "channels_last",
    "permuted",
    "sliced? twice returned aliases",
    "in_place",
    "constant",
    "channels_last_weights",
    "permuted_weights",
    "sliced_weights",
    "nested_branches|nested_branches|branch|map|scan",
)
# These targets take one case in so many, of those that they can do.
_ONE_IN = {"tosa_fp": 20, "tosa_int": 60, "u55": 40, "u65": 60, "u85": 20}


def _number(*names: str) -> int:
    """Return a number that depends on `names` alone, so that a new row moves no other case."""
    return zlib.crc32(" ".join(names).encode())


def _tier_on(usage: Usage, target: Target) -> str | None:
    is_in_share = _number(usage.name, target.name) % _ONE_IN.get(target.name, 1) == 0
    return "full" if is_in_share and not any(map(target.lacks, usage.needs)) else None


def _traits(operator: Operator, combination: str) -> Iterator[str]:
    for word in combination.split():
        choices = word.split("|")
        yield choices[_number(operator.name, word) % len(choices)]


class _Cases:
    """Lists the cases only when it is asked to, which a run below the full tier never does."""

    def __iter__(self) -> Iterator[Case]:
        for operator in OPERATORS:
            for combination in (
                (*operator.variants, *_COMBINATIONS) if operator.takes_traits else ()
            ):
                if usage := with_traits(operator, list(_traits(operator, combination))):
                    yield OperatorCase.of(usage, _tier_on)


@pytest.mark.etconform_suite(cases=_Cases(), targets=TARGETS, tier="full")
def test_trait(case: Case, target: str) -> None:
    """Run one operator with its traits on one target."""
    __tracebackhide__ = True
    suite([case])(case, target)
