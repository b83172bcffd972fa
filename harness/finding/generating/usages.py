"""Draws seeded usages from the table of operators, each with a trait of several kinds."""

import random
from collections.abc import Callable, Iterator

from harness.core.settings import mixed_seed
from harness.operators import OPERATORS
from harness.traits.table import TRAITS, with_traits
from harness.traits.usage import Usage

_MOST_KINDS = 3
# After this many draws in a row without a new usage, the target is taken to have no more.
_TRIES = 2000


def generate_usages(seed: int, offers: Callable[[str], bool]) -> Iterator[Usage]:
    """Yield usages without repeats, for a target that `offers` each feature that they need."""
    chooser = random.Random(mixed_seed(seed, "explore", "usages"))
    operators = [operator for operator in OPERATORS if operator.takes_traits]
    seen: set[str] = set()
    misses = 0
    while misses < _TRIES:
        operator = chooser.choice(operators)
        kinds = [list(kind) for kind in (operator.variants, *TRAITS.values()) if kind]
        chosen = sorted(chooser.sample(range(len(kinds)), chooser.randint(1, _MOST_KINDS)))
        usage = with_traits(operator, [chooser.choice(kinds[number]) for number in chosen])
        if usage is None or usage.name in seen or not all(map(offers, usage.needs)):
            misses += 1
            continue
        misses = 0
        seen.add(usage.name)
        yield usage
