"""What changed between two runs, and which of it is a regression."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from harness.core.revisions import Revision, Revisions, revision_changes
from harness.core.verdicts import Verdict
from harness.judging.requirements import tally
from harness.reports.bisecting import bisect_commands, verdict_to_seek
from harness.reports.changes_causes import Ingredients, changed_case_parts, describe_cause
from harness.reports.figures import cycles, differing_shares, largest_errors
from harness.reports.standing import Standing, standing
from harness.reports.text import counted, first_line
from harness.results.result import Result

# Less than this, in each unit, is no drift however large it is in proportion.
_LEAST_ERROR_DRIFT = {"steps": 1, "of the bound": 0.1, "noise": 0.005, "of elements differ": 0.01}


class Kind(Enum):
    """The kinds of change, in the order in which they are shown. Each value is a heading."""

    NEW_FAILURE = "New failures"
    LOST_DELEGATION = "Lost delegation"
    NO_LONGER_RUN = "Passed before, and no longer run"
    FIXED = "Fixes"
    OTHER = "Other changes of verdict"
    ERROR = "Drift in error"
    SIZE = "Drift in program size"
    CYCLES = "Drift in cycles"
    MEMORY = "Drift in memory"
    ESTIMATED_CYCLES = "Drift in estimated cycles"
    WENT = "Cases that went"
    CAME = "Cases that came"


_REGRESSIONS = (Kind.NEW_FAILURE, Kind.LOST_DELEGATION, Kind.NO_LONGER_RUN)
_COSTS = (Kind.SIZE, Kind.CYCLES, Kind.MEMORY, Kind.ESTIMATED_CYCLES)
_Key = tuple[str, str, str]


class Change(NamedTuple):
    """One difference between two runs in one case."""

    kind: Kind
    detail: str
    # Of a drift, in proportion to the old figure.
    growth: float = 0
    # The case, its target and its devices.
    name: str = ""
    # Whether the case, the program or the device changed, and between which commits.
    cause: str = ""
    # The shell commands that find the commit, if a pass was lost between two known ones.
    bisect: tuple[str, ...] = ()

    def is_regression(self, strict: bool, max_growth: float = math.inf) -> bool:
        """Say whether it is for the worse.

        Args:
            strict: Whether upward drift and a lost case are too.
            max_growth: The fraction by which size, memory and cycles may grow.
        """
        if self.kind in _COSTS and self.growth > max_growth:
            return True
        worse = self.kind is Kind.WENT or self.growth > 0
        return self.kind in _REGRESSIONS or (strict and worse)


class _Compared(NamedTuple):
    """What a comparison needs of one result."""

    id: str
    device: str | None
    device_kind: str | None
    verdict: Verdict
    stage: str
    standing: Standing
    differs: bool
    why: str
    seed: int
    delegates: int | None
    left_on_cpu: tuple[str, ...]
    errors: dict[tuple[str, str], float]
    program_bytes: int | None
    cycles: int | None
    memory: dict[str, int]
    estimated_cycles: int | None
    ingredients: Ingredients
    # Of a failure that can be bisected: the verdict to seek, and the command that repeats it.
    sought: tuple[Verdict, str] | None

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASS and not self.differs

    @property
    def failed(self) -> bool:
        return self.verdict.is_failure or self.differs

    def __str__(self) -> str:
        if self.differs and self.verdict is Verdict.PASS:
            return "devices differ"
        return f"{self.verdict}{' (expected)' if self.standing is Standing.EXPECTED else ''}"


class ComparedRun:
    """Keeps as much of a run's results as a comparison needs, by suite, case and target."""

    def __init__(self, results: Iterable[Result]) -> None:
        # Not by id, which depends on where pytest was started.
        self.cases: dict[_Key, list[_Compared]] = defaultdict(list)
        # The values that each package's version, the seed and each target's settings took.
        self.conditions: dict[str, set[str]] = defaultdict(set)
        # Each different set is kept once, for all the results that have it.
        self.revisions: dict[tuple[tuple[str, Revision], ...], Revisions] = {}
        for result in results:
            shared = self.revisions.setdefault(tuple(result.revisions.items()), result.revisions)
            self.cases[result.suite, result.case, result.target].append(_compared(result, shared))
            own = {f"{result.target} {name}": value for name, value in result.settings.items()}
            for name, value in (result.toolchain | {"seed": result.seed} | own).items():
                self.conditions[name].add(str(value))


def _compared(result: Result, revisions: Revisions) -> _Compared:
    verdict = verdict_to_seek(result)
    return _Compared(
        result.id,
        result.device,
        result.device_kind,
        result.verdict,
        result.stage,
        standing(result),
        bool(result.differs_from),
        "" if result.verdict is Verdict.PASS else first_line(result.main_line),
        result.seed,
        result.delegates,
        result.left_on_cpu,
        largest_errors(result) | differing_shares(result),
        result.program_bytes,
        cycles(result),
        result.memory,
        int(result.estimates["cycles"]) if "cycles" in result.estimates else None,
        Ingredients.of_result(result)._replace(revisions=revisions),
        (verdict, result.repeat) if verdict is not None and result.repeat else None,
    )


def changed_conditions(old: ComparedRun, new: ComparedRun) -> list[str]:
    """Describe each version, seed, setting or revision that differs between the runs."""
    values = [
        f"{name} {', '.join(sorted(before))} -> {', '.join(sorted(after))}"
        for name, before in old.conditions.items()
        if (after := new.conditions.get(name, before)) != before
    ]
    # A run with several is reported as mixed, and each change gives its own.
    first_old, first_new = (next(filter(None, run.revisions.values()), {}) for run in (old, new))
    unrecorded = [
        f"The {side} run recorded no commits or content hashes, only versions"
        for side, run in (("old", old), ("new", new))
        if run.cases and not any(run.revisions)
    ]
    return [*values, *revision_changes(first_old, first_new), *unrecorded]


def why_incomparable(old: ComparedRun, new: ComparedRun) -> Iterator[str]:
    """Say why a lack of regressions between these runs would show little or nothing."""
    pairs = [
        (before, after)
        for key in old.cases.keys() & new.cases.keys()
        for before, after in _pairs(old.cases[key], new.cases[key])
        if before and after
    ]
    if not pairs:
        yield "The runs have no result in common."
    elif all(before.verdict.is_skip or after.verdict.is_skip for before, after in pairs):
        yield "No case passed or failed in both runs."
    moved = Counter((before.device_kind, after.device_kind) for before, after in pairs)
    for (was, now), count in moved.items():
        if was and now and was != now:
            yield f"The kind of device went from {was} to {now} for {counted(count, 'result')}."


def lacks_costs(old: ComparedRun, new: ComparedRun) -> int:
    """Count the pairs of passes in which only one run has memory figures, or estimated cycles."""
    return sum(
        (bool(before.memory), before.estimated_cycles is None)
        != (bool(after.memory), after.estimated_cycles is None)
        for key in old.cases.keys() & new.cases.keys()
        for before, after in _pairs(old.cases[key], new.cases[key])
        if before and after and before.passed and after.passed
    )


def find_changes(
    old: ComparedRun, new: ComparedRun, drift: float, max_growth: float = math.inf
) -> list[Change]:
    """List what changed, largest growth first.

    A figure must move by the fraction `drift`, or be a cost that grew by more than `max_growth`.
    """
    changes: list[Change] = []
    for key in sorted(old.cases.keys() | new.cases.keys()):
        for before, after in _pairs(old.cases.get(key, []), new.cases.get(key, [])):
            devices = dict.fromkeys(side.device for side in (before, after) if side and side.device)
            name = "{}: {} on {}".format(*key) + (f" ({' -> '.join(devices)})" if devices else "")
            found = list(_compare(before, after, drift))
            if before and after:
                costs = _cost_changes(before, after)
                found += [c for c in costs if abs(c.growth) > drift or c.growth > max_growth]
                found = [_with_cause(change, before, after) for change in found]
            changes += [change._replace(name=name) for change in found]
    return sorted(changes, key=lambda change: -change.growth)


def _with_cause(change: Change, before: _Compared, after: _Compared) -> Change:
    old, new = before.ingredients, after.ingredients
    commands: Iterable[str] = ()
    if before.passed and after.sought and not changed_case_parts(old, new):
        commands = bisect_commands(old.revisions, new.revisions, *after.sought)
    cause = describe_cause(old, new, instead=_cause_outside(change, before, after))
    return change._replace(cause=cause, bisect=tuple(commands))


def _cause_outside(change: Change, before: _Compared, after: _Compared) -> str | None:
    """Name a cause that is none of the case, the program and the device, if there is one."""
    for name, side in (("new", after), ("old", before)):
        if side.verdict in (Verdict.NOT_RUN, Verdict.INFRA_ERROR) and not side.ingredients.program:
            return f"the {name} run's rig did not get as far as a program"
    was, now = (
        (side.verdict, side.stage, side.differs, side.why, side.errors, side.ingredients.program)
        for side in (before, after)
    )
    is_same = change.kind is Kind.NEW_FAILURE and was == now
    return "only the expectation changed" if is_same else None


def _pairs(
    old: list[_Compared], new: list[_Compared]
) -> Iterator[tuple[_Compared | None, _Compared | None]]:
    """Pair one case's old and new results by device. None stands for a missing partner."""
    old, new = (sorted(side, key=lambda seen: (seen.device or "", seen.id)) for side in (old, new))
    for before in list(old):
        if after := next((seen for seen in new if seen.device == before.device), None):
            old.remove(before)
            new.remove(after)
            yield before, after
    # One result stands for all devices if it reached none, or if the run had just one device.
    if old and new and 1 in (len(old), len(new)):
        yield from ((before, after) for before in old for after in new)
    else:
        yield from ((before, None) for before in old)
        yield from ((None, after) for after in new)


def _compare(before: _Compared | None, after: _Compared | None, drift: float) -> Iterator[Change]:
    if after is None:
        yield Change(Kind.WENT, str(before))
        return
    why = f": {after.why}" if after.why else ""
    if before is None:
        if after.failed and after.standing is Standing.FAILED:
            yield Change(Kind.NEW_FAILURE, f"absent -> {after}{why}")
        yield Change(Kind.CAME, str(after))
        return
    lost = _lost_delegation(before, after)
    if lost:
        yield Change(Kind.LOST_DELEGATION, f"{before} -> {after}: {lost}")
    kind = _verdict_change(before, after)
    said_already = lost and (after.verdict is Verdict.NOT_DELEGATED or after.verdict.is_skip)
    if kind is not None and not said_already:
        yield Change(kind, f"{before} -> {after}{why}")
    if before.verdict is after.verdict:
        yield from _error_drifts(before, after, drift)


def _verdict_change(before: _Compared, after: _Compared) -> Kind | None:
    if before.passed:
        return None if after.passed else Kind.NEW_FAILURE if after.failed else Kind.NO_LONGER_RUN
    if before.failed and after.passed:
        return Kind.FIXED
    same = (before.verdict, before.differs) == (after.verdict, after.differs)
    failed_the_run = before.failed and before.standing is Standing.FAILED
    if after.failed and after.standing is Standing.FAILED and not failed_the_run:
        return Kind.NEW_FAILURE
    return None if same and (before.stage == after.stage or not after.failed) else Kind.OTHER


def _lost_delegation(before: _Compared, after: _Compared) -> str | None:
    if before.delegates and after.delegates == 0:
        return "nothing is delegated"
    if before.delegates and after.delegates and len(after.left_on_cpu) > len(before.left_on_cpu):
        moved = Counter(after.left_on_cpu) - Counter(before.left_on_cpu)
        return f"now on the CPU: {tally(list(moved.elements()))}"
    return after.why if before.passed and after.verdict is Verdict.NOT_DELEGATED else None


def _error_drifts(before: _Compared, after: _Compared, drift: float) -> Iterator[Change]:
    # Other inputs give other errors.
    comparable = before.errors.keys() & after.errors.keys() if before.seed == after.seed else ()
    for key in sorted(comparable):
        was, now = before.errors[key], after.errors[key]
        if abs(now - was) >= _LEAST_ERROR_DRIFT[key[1]] and abs(_growth(was, now)) > drift:
            yield Change(
                Kind.ERROR, f"{key[0]}: {was:.3g} -> {now:.3g} {key[1]}", _growth(was, now)
            )


def _cost_changes(before: _Compared, after: _Compared) -> Iterator[Change]:
    """Yield each cost that changed at all. They are the program's, whatever its verdict."""
    figures = [
        (Kind.SIZE, before.program_bytes, after.program_bytes, "bytes"),
        (Kind.ESTIMATED_CYCLES, before.estimated_cycles, after.estimated_cycles, "cycles"),
    ]
    if before.memory and after.memory:
        figures += [
            (Kind.MEMORY, before.memory.get(name, 0), size, f"bytes of {name}")
            for name, size in after.memory.items()
        ]
    if before.device == after.device:
        figures.append((Kind.CYCLES, before.cycles, after.cycles, "cycles"))
    for kind, old, new, unit in figures:
        # A counter that reads 0 has counted nothing.
        if old is None or new is None or old == new or (kind is Kind.CYCLES and not old * new):
            continue
        growth = _growth(old, new)
        share = f" ({growth:+.1%})" if old else ""
        yield Change(kind, f"{old:,} -> {new:,} {unit}{share}", growth)


def _growth(was: float, now: float) -> float:
    return (now - was) / was if was else float("inf")
