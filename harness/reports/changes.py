"""What changed between two runs, and which of it is a regression."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from harness.core.verdicts import Verdict
from harness.judging.requirements import tally
from harness.reports.figures import cycles, differing_shares, largest_errors
from harness.reports.standing import Standing, standing
from harness.reports.text import counted, headline
from harness.results.result import Result

# Less than this, in each unit, is no drift however large it is in proportion.
_LEAST_ERROR_DRIFT = {"steps": 1, "of the bound": 0.1, "noise": 0.005, "of elements differ": 0.01}


class Kind(Enum):
    """In the order in which they are shown."""

    NEW_FAILURE = "New failures"
    LOST_DELEGATION = "Lost delegation"
    NO_LONGER_RUN = "Passed before, and no longer run"
    FIXED = "Fixes"
    OTHER = "Other changes of verdict"
    ERROR = "Drift in error"
    SIZE = "Drift in program size"
    CYCLES = "Drift in cycles"
    WENT = "Cases that went"
    CAME = "Cases that came"


_REGRESSIONS = (Kind.NEW_FAILURE, Kind.LOST_DELEGATION, Kind.NO_LONGER_RUN)
_Key = tuple[str, str, str]


class Change(NamedTuple):
    kind: Kind
    name: str
    detail: str
    # Of a drift, in proportion to the old figure.
    growth: float = 0

    def is_regression(self, strict: bool) -> bool:
        worse = self.kind is Kind.WENT or self.growth > 0
        return self.kind in _REGRESSIONS or (strict and worse)


class _ComparedResult(NamedTuple):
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

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASS and not self.differs

    @property
    def failed(self) -> bool:
        return self.verdict.is_failure or self.differs

    def __str__(self) -> str:
        if self.differs and self.verdict is Verdict.PASS:
            return "devices differ"
        return f"{self.verdict} (expected)" if self.standing is Standing.EXPECTED else self.verdict


class ComparedRun:
    """As much of a run as a comparison needs."""

    def __init__(self, results: Iterable[Result]) -> None:
        # Not by id, which depends on where pytest was started.
        self.cases: dict[_Key, list[_ComparedResult]] = defaultdict(list)
        # The values that each package's version, the seed and each target's settings took.
        self.conditions: dict[str, set[str]] = defaultdict(set)
        for result in results:
            self.cases[result.suite, result.case, result.target].append(_compared(result))
            own = {f"{result.target} {name}": value for name, value in result.settings.items()}
            for name, value in (result.toolchain | {"seed": result.seed} | own).items():
                self.conditions[name].add(str(value))


def _compared(result: Result) -> _ComparedResult:
    return _ComparedResult(
        result.id,
        result.device,
        result.device_kind,
        result.verdict,
        result.stage,
        standing(result),
        bool(result.differs_from),
        "" if result.verdict is Verdict.PASS else headline(result.message),
        result.seed,
        result.delegates,
        result.left_on_cpu,
        largest_errors(result) | differing_shares(result),
        result.program_bytes,
        cycles(result),
    )


def changed_conditions(old: ComparedRun, new: ComparedRun) -> list[str]:
    return [
        f"{name} {', '.join(sorted(before))} -> {', '.join(sorted(after))}"
        for name, before in old.conditions.items()
        if (after := new.conditions.get(name, before)) != before
    ]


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


def find_changes(old: ComparedRun, new: ComparedRun, drift: float) -> list[Change]:
    """`drift` is the least change of a figure that counts, in proportion to its old value."""
    changes: list[Change] = []
    for key in sorted(old.cases.keys() | new.cases.keys()):
        for before, after in _pairs(old.cases.get(key, []), new.cases.get(key, [])):
            devices = dict.fromkeys(each.device for each in (before, after) if each and each.device)
            name = "{}: {} on {}".format(*key) + (f" ({' -> '.join(devices)})" if devices else "")
            changes += [Change(each[0], name, *each[1:]) for each in _compare(before, after, drift)]
    return sorted(changes, key=lambda change: -change.growth)


def _pairs(
    old: list[_ComparedResult], new: list[_ComparedResult]
) -> Iterator[tuple[_ComparedResult | None, _ComparedResult | None]]:
    """The results of one case, device by device."""
    old, new = (sorted(side, key=lambda seen: (seen.device or "", seen.id)) for side in (old, new))
    for before in list(old):
        if after := next((each for each in new if each.device == before.device), None):
            old.remove(before)
            new.remove(after)
            yield before, after
    # One result stands for all devices if it reached none, or if the run had just one device.
    if old and new and 1 in (len(old), len(new)):
        yield from ((before, after) for before in old for after in new)
    else:
        yield from ((before, None) for before in old)
        yield from ((None, after) for after in new)


_Found = tuple[Kind, str, float]


def _compare(
    before: _ComparedResult | None, after: _ComparedResult | None, drift: float
) -> Iterator[_Found]:
    if after is None:
        yield Kind.WENT, str(before), 0
        return
    why = f": {after.why}" if after.why else ""
    if before is None:
        if after.failed and after.standing is Standing.FAILED:
            yield Kind.NEW_FAILURE, f"absent -> {after}{why}", 0
        yield Kind.CAME, str(after), 0
        return
    lost = _lost_delegation(before, after)
    if lost:
        yield Kind.LOST_DELEGATION, f"{before} -> {after}: {lost}", 0
    kind = _verdict_change(before, after)
    said_already = lost and (after.verdict is Verdict.NOT_DELEGATED or after.verdict.is_skip)
    if kind is not None and not said_already:
        yield kind, f"{before} -> {after}{why}", 0
    if before.verdict is after.verdict:
        yield from _drifts(before, after, drift)


def _verdict_change(before: _ComparedResult, after: _ComparedResult) -> Kind | None:
    if before.passed:
        return None if after.passed else Kind.NEW_FAILURE if after.failed else Kind.NO_LONGER_RUN
    if before.failed and after.passed:
        return Kind.FIXED
    same = (before.verdict, before.differs) == (after.verdict, after.differs)
    failed_the_run = before.failed and before.standing is Standing.FAILED
    if after.failed and after.standing is Standing.FAILED and not failed_the_run:
        return Kind.NEW_FAILURE
    return None if same and (before.stage == after.stage or not after.failed) else Kind.OTHER


def _lost_delegation(before: _ComparedResult, after: _ComparedResult) -> str | None:
    if before.delegates and after.delegates == 0:
        return "nothing is delegated"
    if before.delegates and after.delegates and len(after.left_on_cpu) > len(before.left_on_cpu):
        moved = Counter(after.left_on_cpu) - Counter(before.left_on_cpu)
        return f"now on the CPU: {tally(list(moved.elements()))}"
    return after.why if before.passed and after.verdict is Verdict.NOT_DELEGATED else None


def _drifts(before: _ComparedResult, after: _ComparedResult, drift: float) -> Iterator[_Found]:
    # Other inputs give other errors.
    comparable = before.errors.keys() & after.errors.keys() if before.seed == after.seed else ()
    for key in sorted(comparable):
        was, now = before.errors[key], after.errors[key]
        if abs(now - was) >= _LEAST_ERROR_DRIFT[key[1]] and abs(_growth(was, now)) > drift:
            yield Kind.ERROR, f"{key[0]}: {was:.3g} -> {now:.3g} {key[1]}", _growth(was, now)
    figures = [(Kind.SIZE, before.program_bytes, after.program_bytes, "bytes")]
    if before.device == after.device:
        figures.append((Kind.CYCLES, before.cycles, after.cycles, "cycles"))
    for kind, old, new, unit in figures:
        if old and new and abs(growth := _growth(old, new)) > drift:
            yield kind, f"{old:,} -> {new:,} {unit} ({growth:+.1%})", growth


def _growth(was: float, now: float) -> float:
    return now / was - 1 if was else float("inf")
