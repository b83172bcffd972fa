"""Which expectations to widen, narrow, drop or add. It changes only what the runs speak of."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from harness.expectations import ODD_SPACE, Expectation, can_be_expected
from harness.proposals.ranges import excluding, including
from harness.registry import target_names
from harness.reports.text import telling_line
from harness.result import Result
from harness.toolchain import PACKAGES
from harness.verdicts import Verdict

NEW_FILE = "unexplained.toml"
_UNEXPLAINED = "Unexplained"
_LONGEST_PATTERN = 100
_VARYING = re.compile(r"(?<!\w)(?:/[^\s'\"]+|\d[\w.]*)|[\x00-\x1f\x7f]+")


@dataclass
class Entry:
    """An expectation in a file, and what takes its place: itself, nothing, or several."""

    path: Path
    old: Expectation
    new: list[Expectation]


@dataclass
class Plan:
    entries: list[Entry]
    added: dict[Path, list[Expectation]] = field(default_factory=lambda: defaultdict(list))
    # What the reader of the diff has to know.
    notes: list[str] = field(default_factory=list)


def plan(folder: Path, known: Sequence[tuple[Path, Expectation]], results: list[Result]) -> Plan:
    """`results` are those that an expectation could speak of, each with valid versions."""
    made = Plan([Entry(path, each, [each]) for path, each in known])
    named = [
        [each for each in results if entry.old.names(each.suite, each.case, each.target)]
        for entry in made.entries
    ]
    met = _met(made, named)
    for entry, own in zip(made.entries, named, strict=True):
        entry.new = [_widened(entry.old, own, met)]
    met = _met(made, named)
    for entry, own in zip(made.entries, named, strict=True):
        entry.new = _narrowed(entry.new[0], own, met, made.notes)
    met = _met(made, named)
    _add(made, folder, results, met)
    return made


def _met(made: Plan, named: list[list[Result]]) -> set[int]:
    """The results that some expectation matches, by identity."""
    return {
        id(result)
        for entry, own in zip(made.entries, named, strict=True)
        for each in entry.new
        for result in own
        if each.matches(result) and each.covers(result)
    }


def _widened(entry: Expectation, named: list[Result], met: set[int]) -> Expectation:
    """Takes in a version that shows the same failures, unless it contradicts any of them."""
    for result in named:
        if id(result) in met or not entry.matches(result) or entry.covers(result):
            continue
        if not entry.toolchain.keys() <= result.toolchain.keys():
            continue
        ranges = {
            package: including(versions, Version(result.toolchain[package]))
            for package, versions in entry.toolchain.items()
        }
        wider = entry.model_copy(update={"toolchain": ranges})
        gained = [each for each in named if wider.covers(each) and not entry.covers(each)]
        if gained and all(wider.matches(each) or id(each) in met for each in gained):
            entry = wider
    return entry


def _narrowed(
    entry: Expectation, named: list[Result], met: set[int], notes: list[str]
) -> list[Expectation]:
    covered = [each for each in named if entry.covers(each)]
    confirmed = [each for each in covered if entry.matches(each)]
    for package in entry.toolchain if confirmed else ():
        ranges = entry.toolchain | {package: _without_fixed(entry, package, covered, met)}
        entry = entry.model_copy(update={"toolchain": ranges})
    refuted = {
        (_literal(each.case), _literal(each.target))
        for each in covered
        if id(each) not in met and entry.covers(each)
    }
    if not refuted:
        return [entry]

    refuted_cases, refuted_targets = ({pair[side] for pair in refuted} for side in (0, 1))
    cases = _spelled_out(entry.case, refuted_cases, (each.case for each in covered))
    seen_targets = [*target_names(), *(each.target for each in covered)]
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
    """The range, less each version that contradicts the entry and never bears it out."""
    borne_out = {Version(each.toolchain[package]) for each in covered if entry.matches(each)}
    fixed = {Version(each.toolchain[package]) for each in covered if id(each) not in met}
    versions = entry.toolchain[package]
    for version in sorted(fixed - borne_out):
        versions = excluding(versions, version, borne_out)
    return versions


def _spelled_out(patterns: Sequence[str], refuted: set[str], seen: Iterable[str]) -> list[str]:
    """A pattern cannot leave out one name, so one that fits a refuted name becomes a list."""
    names = sorted(set(seen))
    spelled: list[str] = []
    for pattern in patterns:
        fitting = [_literal(name) for name in names if fnmatchcase(name, pattern)]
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
    groups: dict[tuple[Path, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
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
        groups[path, common][alone.case[0]].add(alone.target[0])

    for (path, common), targets_by_case in sorted(groups.items()):
        by_targets: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for case, targets in sorted(targets_by_case.items()):
            by_targets[tuple(sorted(targets))].append(case)
        template = Expectation.model_validate_json(common)
        made.added[path] += [
            template.model_copy(update={"case": tuple(cases), "target": targets})
            for targets, cases in by_targets.items()
        ]
    if folder / NEW_FILE in made.added:
        made.notes.append(
            f"Each '{_UNEXPLAINED}' needs evidence that the fault is the toolchain's. "
            "Find it before you accept the expectation, and write it as the reason"
        )


def _expectation_of(result: Result, entries: list[Entry], folder: Path) -> tuple[Path, Expectation]:
    """A known reason is lent only by an entry that named this very case and target."""
    path = folder / NEW_FILE
    message, reason = _pattern(result.message), f"{_UNEXPLAINED} {result.verdict}"
    for entry in entries:
        if entry.old.matches(result) and entry.old.names(result.suite, result.case, result.target):
            path, message, reason = entry.path, entry.old.message, entry.old.reason
            break
    packages = ["executorch", *["ethos-u-vela"] * ("npu" in result.settings)]
    return path, Expectation(
        suite=(_literal(result.suite),),
        case=(_literal(result.case),),
        target=(_literal(result.target),),
        verdict=result.verdict,
        stage=result.stage,
        message=message,
        toolchain={name: _pin(result, name) for name in packages if name in result.toolchain},
        reason=reason,
    )


def _pin(result: Result, package: str) -> str:
    return f"=={Version(result.toolchain[package]).public}"


def _pattern(message: str) -> str:
    """Its most telling line, less the numbers and paths that the next run would change."""
    line = telling_line(message)
    if len(line) > _LONGEST_PATTERN:
        line = line[:_LONGEST_PATTERN].rsplit(" ", 1)[0]
    parts = filter(None, _VARYING.split(line))
    escaped = (re.sub(r"[\\.^$*+?{}[\]|()]", r"\\\g<0>", part) for part in parts)
    return ODD_SPACE.sub(".", ".*".join(escaped)) or ".*"
