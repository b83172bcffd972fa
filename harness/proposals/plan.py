"""Which expectations to widen, narrow, drop or add. It changes only what the runs speak of."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from harness.core.toolchain import PACKAGES
from harness.core.verdicts import Verdict
from harness.interfaces.registry import target_names
from harness.proposals.ranges import excluding, including
from harness.results.error_limits import ErrorLimit, limits_for
from harness.results.expectations import ODD_SPACE, Expectation, can_be_expected, fits
from harness.results.result import Result

NEW_FILE = "unexplained.toml"
_UNEXPLAINED = "Unexplained"
_LONGEST_PATTERN = 100
_VARYING = re.compile(r"(?<!\w)(?:/[^\s'\"]+|\d[\w.]*)|[\x00-\x1f\x7f]+")


@dataclass
class ExpectationEdit:
    """An expectation in a file, and what takes its place: itself, nothing, or several."""

    path: Path
    old: Expectation
    new: list[Expectation]


@dataclass
class Plan:
    """The edits of the existing expectations, and the new ones for each file."""

    entries: list[ExpectationEdit]
    added: dict[Path, list[Expectation]] = field(default_factory=lambda: defaultdict(list))
    # What the reader of the diff has to know.
    notes: list[str] = field(default_factory=list)


def plan(folder: Path, known: Sequence[tuple[Path, Expectation]], results: list[Result]) -> Plan:
    """Work out the changes after which `results` would all be as expected.

    Args:
        folder: Where a new file goes.
        known: The expectations as they are, each with its file.
        results: Those that an expectation could speak of, each with valid versions.
    """
    made = Plan([ExpectationEdit(path, old, [old]) for path, old in known])
    named = [
        [result for result in results if entry.old.names(result.suite, result.case, result.target)]
        for entry in made.entries
    ]
    met = _met(made, named)
    for entry, own in zip(made.entries, named, strict=True):
        entry.new = [_with_limits(entry, own, met, made.notes)]
    met = _met(made, named)
    for entry, own in zip(made.entries, named, strict=True):
        entry.new = [_widened(entry.new[0], own, met)]
    met = _met(made, named)
    for entry, own in zip(made.entries, named, strict=True):
        entry.new = _narrowed(entry.new[0], own, met, made.notes)
    met = _met(made, named)
    _add(made, folder, results, met)
    return made


def _met(made: Plan, named: list[list[Result]]) -> set[int]:
    """Return the `id()` of each result that some expectation excuses."""
    return {
        id(result)
        for entry, own in zip(made.entries, named, strict=True)
        for new in entry.new
        for result in own
        if new.excuses(result) and new.covers(result)
    }


def _with_limits(
    entry: ExpectationEdit, named: list[Result], met: set[int], notes: list[str]
) -> Expectation:
    """Give a mismatch that has no limits those of the runs. A limit is never raised."""
    old = entry.old
    if not old.lacks_limits:
        return old
    alike = [result for result in named if old.matches(result) and id(result) not in met]
    limits = limits_for([result for result in alike if old.covers(result)] or alike)
    if not limits:
        if not any(map(old.covers, named)):
            notes.append(f"{entry.path}: '{old.reason}' still needs an `error`. Run its cases too")
    else:
        notes.append(
            "Each new `error` allows twice what these runs show. Check that they show the known "
            "defect and nothing worse, above all where it says `constant`"
        )
    return old.model_copy(update={"error": limits})


def _widened(entry: Expectation, named: list[Result], met: set[int]) -> Expectation:
    """Take in each version that shows the same failures, unless it contradicts any of them."""
    for result in named:
        if id(result) in met or not entry.excuses(result) or entry.covers(result):
            continue
        if not entry.toolchain.keys() <= result.toolchain.keys():
            continue
        ranges = {
            package: including(versions, Version(result.toolchain[package]))
            for package, versions in entry.toolchain.items()
        }
        wider = entry.model_copy(update={"toolchain": ranges})
        gained = [other for other in named if wider.covers(other) and not entry.covers(other)]
        if gained and all(wider.excuses(other) or id(other) in met for other in gained):
            entry = wider
    return entry


def _narrowed(
    entry: Expectation, named: list[Result], met: set[int], notes: list[str]
) -> list[Expectation]:
    """Take out the versions, cases and targets that contradict `entry`. That may split it."""
    covered = [result for result in named if entry.covers(result)]
    confirmed = [result for result in covered if entry.excuses(result)]
    for package in entry.toolchain if confirmed else ():
        ranges = entry.toolchain | {package: _without_fixed(entry, package, covered, met)}
        entry = entry.model_copy(update={"toolchain": ranges})
    refuted = {
        (_literal(result.case), _literal(result.target))
        for result in covered
        if id(result) not in met and entry.covers(result)
    }
    if not refuted:
        return [entry]

    refuted_cases, refuted_targets = ({pair[side] for pair in refuted} for side in (0, 1))
    cases = _spelled_out(entry.case, refuted_cases, (result.case for result in covered))
    seen_targets = [*target_names(), *(result.target for result in covered)]
    targets = _spelled_out(entry.target, refuted_targets, seen_targets)
    for pattern in sorted(set(entry.case) - set(cases) - refuted_cases):
        notes.append(
            f"The pattern '{pattern}' is narrowed to the cases in these runs. "
            "If it covers others, run those too"
        )
    by_targets: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for case in cases:
        left = tuple(target for target in targets if (case, target) not in refuted)
        by_targets[entry.target if case not in refuted_cases else left].append(case)
    return [
        entry.model_copy(update={"case": tuple(own), "target": left})
        for left, own in sorted(by_targets.items(), key=lambda item: item[0] != entry.target)
        if left
    ]


def _without_fixed(entry: Expectation, package: str, covered: list[Result], met: set[int]) -> str:
    """Return the range, less each version that contradicts the entry and never bears it out."""
    borne_out = {Version(result.toolchain[package]) for result in covered if entry.excuses(result)}
    fixed = {Version(result.toolchain[package]) for result in covered if id(result) not in met}
    versions = entry.toolchain[package]
    for version in sorted(fixed - borne_out):
        versions = excluding(versions, version, borne_out)
    return versions


def _spelled_out(patterns: Sequence[str], refuted: set[str], seen: Iterable[str]) -> list[str]:
    """Replace each pattern that fits a refuted name with the names that it fits."""
    names = sorted(set(seen))
    spelled: list[str] = []
    for pattern in patterns:
        fitting = [_literal(name) for name in names if fits(name, pattern)]
        spelled += [pattern] if refuted.isdisjoint(fitting) else fitting
    return list(dict.fromkeys(spelled))


def _literal(name: str) -> str:
    return ODD_SPACE.sub("?", re.sub(r"[*?[]", r"[\g<0>]", name))


def _add(made: Plan, folder: Path, results: list[Result], met: set[int]) -> None:
    others: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.verdict is Verdict.PASS:
            others[result.suite, result.case, result.target].append(result)
    # Failures that differ in nothing but case and target share an expectation.
    groups: dict[tuple[Path, str], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if id(result) in met or not can_be_expected(result.verdict):
            continue
        path, alone = _expectation_of(result, made.entries, folder)
        passes = others[result.suite, result.case, result.target]
        if any(map(alone.covers, passes)):
            exact = {name: (_literal(str(value)),) for name, value in result.settings.items()}
            pins = {name: _pin(result, name) for name in PACKAGES if name in result.toolchain}
            alone = alone.model_copy(update={"settings": exact, "toolchain": pins})
        if any(map(alone.covers, passes)):
            made.notes.append(
                f"{result.id} both passes and fails with one toolchain, which no expectation can "
                "say. Compare its devices and seeds"
            )
            continue
        common = alone.model_copy(update={"case": ("*",), "target": ("*",)}).model_dump_json()
        groups[path, common][alone.case[0]].append(result)

    for (path, common), failures_by_case in sorted(groups.items()):
        made.added[path] += _merged(Expectation.model_validate_json(common), failures_by_case)
    if folder / NEW_FILE in made.added:
        made.notes.append(
            f"Each '{_UNEXPLAINED}' needs evidence that the fault is the toolchain's. "
            "Find it before you accept the expectation, and write it as the reason"
        )


def _merged(template: Expectation, failures_by_case: dict[str, list[Result]]) -> list[Expectation]:
    """Make one entry for the cases that fail on the same targets, with errors of a like size."""
    alike: dict[tuple[tuple[str, ...], tuple[object, ...]], list[str]] = defaultdict(list)
    for case, failures in sorted(failures_by_case.items()):
        targets = tuple(sorted({_literal(failure.target) for failure in failures}))
        alike[targets, tuple(map(_magnitude, limits_for(failures)))].append(case)
    return [
        template.model_copy(
            update={
                "case": tuple(cases),
                "target": targets,
                "error": limits_for(one for case in cases for one in failures_by_case[case]),
            }
        )
        for (targets, _), cases in alike.items()
    ]


def _magnitude(limit: ErrorLimit) -> tuple[object, ...]:
    exponents = (
        f"{figure:e}".partition("e")[2] or figure
        for figure in (limit.relative_error, limit.share_wrong)
    )
    return limit.link, limit.output, limit.constant, *exponents


def _expectation_of(
    result: Result, entries: list[ExpectationEdit], folder: Path
) -> tuple[Path, Expectation]:
    """Draft an expectation and pick its file. Only an entry that fits the result lends a reason."""
    path = folder / NEW_FILE
    message, reason = _pattern(result.main_line), f"{_UNEXPLAINED} {result.verdict}"
    for entry in entries:
        old = entry.old
        alike = old.matches(result) if old.lacks_limits else old.excuses(result)
        if alike and old.names(result.suite, result.case, result.target):
            path, message, reason = entry.path, old.message, old.reason
            break
    packages = ["executorch", "ethos-u-vela"] if "npu" in result.settings else ["executorch"]
    return path, Expectation(
        suite=(_literal(result.suite),),
        case=(_literal(result.case),),
        target=(_literal(result.target),),
        verdict=result.verdict,
        stage=result.stage,
        message=message,
        toolchain={name: _pin(result, name) for name in packages if name in result.toolchain},
        reason=reason,
        left_on_cpu=result.left_on_cpu if result.verdict is Verdict.NOT_DELEGATED else None,
    )


def _pin(result: Result, package: str) -> str:
    return f"=={Version(result.toolchain[package]).public}"


def _pattern(line: str) -> str:
    """Make a pattern of a result's main line, less the numbers and paths that vary by run."""
    if len(line) > _LONGEST_PATTERN:
        line = line[:_LONGEST_PATTERN].rsplit(" ", 1)[0]
    parts = filter(None, _VARYING.split(line))
    escaped = (re.sub(r"[\\.^$*+?{}[\]|()]", r"\\\g<0>", part) for part in parts)
    return ODD_SPACE.sub(".", ".*".join(escaped)) or ".*"
