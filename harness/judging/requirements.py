"""What a case asks of a target, beyond the right outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.errors import UsageError
from harness.core.operator_patterns import matches
from harness.judging.rules import rule_to_choose


@dataclass(frozen=True)
class Requirements:
    """What a case asks of a target. Raises UsageError if it names an unknown `rule`."""

    rule: str | None = None
    # How many delegate calls a delegating target must make. None for at least one.
    delegates: int | None = None
    # Patterns of the operators that may stay on the CPU.
    on_cpu: tuple[str, ...] = ()
    # Whether any operator may, so that the values alone are judged.
    any_on_cpu: bool = False
    # Features that a target may lack.
    needs: tuple[str, ...] = ()
    # Whether to judge layer by layer. None does so where the graph's depth calls for it.
    layers: bool | None = None

    def __post_init__(self) -> None:
        if self.rule is not None:
            rule_to_choose(self.rule)
        if not isinstance(self.layers, bool | None):
            raise UsageError(f"layers must be True, False or None, not {self.layers!r}")

    def delegation_problem(self, delegates: int, left_on_cpu: Sequence[str]) -> str | None:
        """Say how a program's delegate calls and CPU operators fall short, or return None."""
        left = [name for name in left_on_cpu if not any(matches(p, name) for p in self.on_cpu)]
        if left and not self.any_on_cpu:
            return f"Left on the CPU, beside {delegates} delegate calls: {tally(left)}"
        if self.delegates is None and delegates == 0 and not self.any_on_cpu:
            return "Nothing was delegated"
        if self.delegates is not None and delegates != self.delegates:
            return f"The program has {delegates} delegate calls, expected {self.delegates}"
        return None


def tally(names: Sequence[str]) -> str:
    """List operator `names` once each, with a count after those that repeat."""
    counted = (name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items())
    return ", ".join(counted) or "no operators"
