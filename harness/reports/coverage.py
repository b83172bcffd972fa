"""Works out which of each target's declared operators a run executed. Imports no torch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from harness.core.verdicts import Verdict
from harness.reports.run_file import RunPart
from harness.results.declarations import Declaration, joined_declarations
from harness.results.expectations import fits
from harness.results.result import Result

# With figures in its result, each of these means that the device's outputs were compared.
_COMPARED = (Verdict.PASS, Verdict.MISMATCH, Verdict.INCONCLUSIVE, Verdict.NOT_DELEGATED)
_WRONG = (Verdict.MISMATCH, Verdict.INCONCLUSIVE)


@dataclass(frozen=True)
class TargetCoverage:
    """One target's declared operators, by how far a run took them. docs/coverage.md has the terms.

    Attributes:
        declared: How many there are, or None if the run does not know them.
        problem: Why the run does not know them.
        executed: For each operator, the number of compared results for each dtype.
        never_right: The executed operators with which no result had the right outputs.
        only_lowered: Those that were in a lowered graph, but not executed and compared.
        no_case: Those that were in no lowered graph.
        cannot_execute: The reason for each that is recorded, in place of those two classes.
        stale_records: For each recorded operator that is `executed` or `undeclared`, that word.
        undeclared: As `executed`, for the operators that ran although they are not declared.
        failed_early: How many cases failed before they had a lowered graph to count.
    """

    declared: int | None
    problem: str | None
    executed: dict[str, dict[str, int]]
    never_right: list[str]
    only_lowered: list[str]
    no_case: list[str]
    cannot_execute: dict[str, str]
    stale_records: dict[str, str]
    undeclared: dict[str, dict[str, int]]
    failed_early: int

    @property
    def summary(self) -> str:
        """The counts in a sentence, or the reason why there are none."""
        if self.declared is None:
            return f"Its declared operators are unknown: {self.problem}"
        share = 100 * len(self.executed) // self.declared
        text = (
            f"{len(self.executed)} of {self.declared} declared operators executed ({share}%), "
            f"{len(self.only_lowered)} only lowered, {len(self.no_case)} with no case"
        )
        if self.cannot_execute:
            text += f", {len(self.cannot_execute)} cannot be executed"
        if self.stale_records:
            text += f", {len(self.stale_records)} with a stale record"
        return text

    @property
    def is_explained(self) -> bool:
        """Whether each declared operator is either executed or recorded, and no record is stale."""
        return not (self.problem or self.only_lowered or self.no_case or self.stale_records)

    @property
    def by_reason(self) -> dict[str, list[str]]:
        """The operators that cannot be executed, under each reason."""
        grouped = defaultdict(list)
        for name, reason in self.cannot_execute.items():
            grouped[reason].append(name)
        return dict(grouped)


@dataclass
class _Seen:
    """What the results of one target held."""

    executed: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    right: set[str] = field(default_factory=set)
    lowered: set[str] = field(default_factory=set)
    devices: set[str] = field(default_factory=set)
    failed_early: int = 0


class CoverageTally:
    """Takes a run's results one at a time, and keeps only what coverage needs of them."""

    def __init__(self) -> None:
        self._targets: dict[str, _Seen] = defaultdict(_Seen)

    def add(self, result: Result) -> None:
        """Count the operators of `result`."""
        seen = self._targets[result.target]
        seen.lowered.update(result.operator_dtypes, result.left_on_cpu)
        if result.device:
            seen.devices.add(result.device)
        if result.verdict.is_failure and result.delegates is None and not result.operator_dtypes:
            seen.failed_early += 1
        if result.verdict not in _COMPARED or not (result.device and result.errors):
            return
        for name, dtypes in result.operator_dtypes.items():
            if dtypes:
                seen.executed[name].update(dtypes)
                if result.verdict not in _WRONG and not result.differs_from:
                    seen.right.add(name)

    def by_target(self, parts: Iterable[RunPart]) -> dict[str, TargetCoverage]:
        """Hold the results to what the runs `parts` declared. Empty if none recorded that."""
        declared = joined_declarations(part.declared for part in parts)
        targets = sorted(self._targets.items()) if declared else ()
        return {name: _coverage(seen, declared.get(name)) for name, seen in targets}


def with_dtypes(operators: Mapping[str, Mapping[str, int]]) -> list[tuple[str, str]]:
    """Return each operator with its dtypes and their counts in words, such as `int8 x3`."""
    return [
        (name, ", ".join(f"{dtype} x{count}" for dtype, count in dtypes.items()))
        for name, dtypes in operators.items()
    ]


def _reasons(declaration: Declaration, devices: set[str]) -> dict[str, str]:
    """Return each recorded operator's first reason that holds on all the run's `devices`."""
    reasons: dict[str, str] = {}
    for obstacle in declaration.cannot_execute:
        if all(fits(device, *obstacle.devices) for device in devices):
            reasons = dict.fromkeys(obstacle.operators, obstacle.reason) | reasons
    return dict(sorted(reasons.items()))


def _coverage(seen: _Seen, declaration: Declaration | None) -> TargetCoverage:
    if declaration is None:
        declaration = Declaration(error="no case got as far as its back end")
    declared = set(declaration.operators)
    ran = {name: dict(sorted(seen.executed[name].items())) for name in sorted(seen.executed)}
    reasons = _reasons(declaration, seen.devices) if declared else {}
    gaps = declared - ran.keys()
    unexplained = gaps - reasons.keys()
    return TargetCoverage(
        declared=len(declared) or None,
        problem=None if declared else declaration.error or "its back end declares none",
        executed={name: dtypes for name, dtypes in ran.items() if name in declared},
        never_right=sorted(declared & ran.keys() - seen.right),
        only_lowered=sorted(unexplained & seen.lowered),
        no_case=sorted(unexplained - seen.lowered),
        cannot_execute={name: reason for name, reason in reasons.items() if name in gaps},
        stale_records={
            name: "executed" if name in declared else "undeclared"
            for name in reasons
            if name not in gaps
        },
        undeclared={name: dtypes for name, dtypes in ran.items() if name not in declared},
        failed_early=seen.failed_early,
    )
