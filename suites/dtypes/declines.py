"""The cells that each back end's partitioner is known to decline, from `declines.toml`."""

import functools
from collections.abc import Mapping
from pathlib import Path

from harness import Result
from harness.core.stored import Record, read_toml
from harness.results.expectations import fits, in_ranges


class Decline(Record):
    """Cells that one target leaves on the CPU, wholly or in part, for one reason."""

    target: str
    reason: str
    case: tuple[str, ...]
    # Version ranges. Without any, it holds for every version.
    toolchain: dict[str, str] = {}
    # Where only a part is declined, its operators. The rest must still be delegated.
    only: frozenset[str] | None = None

    def accounts_for(self, result: Result) -> bool:
        """Say whether a program leaves no more on the CPU than is declared."""
        return self.only is None or bool(result.delegates and self.only >= set(result.left_on_cpu))


@functools.cache
def declines() -> tuple[Decline, ...]:
    """Read all the declarations."""
    content = read_toml(Path(__file__).with_suffix(".toml"))
    return tuple(map(Decline.model_validate, content["decline"]))


def find_decline(case: str, target: str, versions: Mapping[str, str] | None) -> Decline | None:
    """Find the declaration for a cell, under the toolchain's `versions` or, with None, any."""
    for decline in declines():
        named = decline.target == target and fits(case, *decline.case)
        if named and (versions is None or in_ranges(versions, decline.toolchain)):
            return decline
    return None
