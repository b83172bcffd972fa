"""Decides, from its raw files, whether one listed case has passed."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from harness.certification.contents import require_small_manifest
from harness.certification.contradictions import contradictions, figure_contradictions
from harness.certification.departures import departure
from harness.certification.misfits import sram_shortage
from harness.certification.must_pass import Listed, MustPass
from harness.certification.vendor_files import Waiver
from harness.core.errors import UsageError
from harness.core.limits import BUNDLE_MANIFEST, PACKAGE_ATTEMPT
from harness.core.values import Value, Values
from harness.core.verdicts import Stage, Verdict
from harness.judging.bundle import Bundle, OutputRule
from harness.judging.bundle_files import MANIFEST, PROBES, PROGRAM, parse_bundle
from harness.judging.judge import judge
from harness.programs.pte import read_program
from harness.results.evidence import CASES_FOLDER, LOG, OUTPUTS
from harness.results.result import Result

_ATTEMPT_FILE = re.compile(rf"({CASES_FOLDER}/[^/]+/[^/]+)/(.+)")
_OUTPUT_FILE = re.compile(rf"{OUTPUTS}/\d+/\d+\.bin")


class Mark(StrEnum):
    """How a listed case counts towards a certification."""

    PASSED = "passed"
    WAIVED = "waived"
    DECLINED = "declined by the partitioner"
    UNSUPPORTED = "declared unsupported"
    TOO_LARGE = "too large for the device"
    FAILED = "failed"


@dataclass
class Assessment:
    """The mark of one listed case, with the reasons for it."""

    mark: Mark = Mark.FAILED
    # Why it did not pass, and the waiver's reason.
    shortfall: str = ""
    excuse: str = ""
    # Where the files contradict the record. No waiver excuses these.
    flaws: list[str] = field(default_factory=list)


class _Flaw(Exception):
    """An attempt's files are missing or extra, or contradict its result."""


class Assessor:
    """Judges listed cases from their files, under the list's own limits.

    It takes each attempt's folder once. Those that no result names are left in `unclaimed`.

    Args:
        must_pass: The list.
        sizes: The bytes of each file, by its path in the package.
        read: Returns the content of one of those files.
        waivers: The vendor's.
    """

    def __init__(
        self,
        must_pass: MustPass,
        sizes: Mapping[str, int],
        read: Callable[[str], bytes],
        waivers: Sequence[Waiver],
    ) -> None:
        self._rules = must_pass.rules
        self._in_profile = must_pass.profile is not None
        self._read = read
        self._waivers = waivers
        # The back ends that the programs of the passed cases call.
        self.backends: set[str] = set()
        self.unclaimed: dict[str, dict[str, int]] = defaultdict(dict)
        for name, size in sizes.items():
            if found := _ATTEMPT_FILE.fullmatch(name):
                self.unclaimed[found[1]][found[2]] = size

    def assess(self, listed: Listed, result: Result) -> Assessment:
        """Return how `result` counts for the case `listed`. Raises UsageError past a size limit."""
        found = Assessment()
        for attempt in result.earlier_attempts:
            if attempt.verdict is not Verdict.INFRA_ERROR or attempt.earlier_attempts:
                found.flaws.append(f"repeated after {attempt.verdict}; only an infra_error may be")
            try:
                self._load(attempt)
            except _Flaw as flaw:
                found.flaws.append(str(flaw))
        bundle = None
        try:
            bundle, outputs = self._load(result)
            found.shortfall = self._shortfall(listed, result, bundle, outputs)
        except _Flaw as flaw:
            found.flaws.append(str(flaw))
        if found.flaws:
            return found
        declined = (result.verdict, result.stage) == (Verdict.UNSUPPORTED, Stage.PARTITION)
        if not found.shortfall:
            found.mark = Mark.PASSED
        elif declined and listed.may_decline:
            found.mark = Mark.DECLINED
        elif self._in_profile and is_declared_unsupported(result):
            found.mark = Mark.UNSUPPORTED
        elif bundle and (shortage := sram_shortage(listed, result, bundle)):
            found.mark, found.shortfall = Mark.TOO_LARGE, f"its program {shortage}"
        elif waiver := next((w for w in self._waivers if _excuses(w, result)), None):
            found.mark, found.excuse = Mark.WAIVED, waiver.reason
        return found

    def _shortfall(
        self, listed: Listed, result: Result, bundle: Bundle | None, outputs: Sequence[Values]
    ) -> str:
        if result.verdict is not Verdict.PASS:
            first_line = result.message.partition("\n")[0]
            return f"{result.verdict} at {result.stage}: {first_line}"
        if bundle is None:
            raise _Flaw(f"missing: {result.evidence}/{MANIFEST}")
        against = contradictions(listed, result, bundle, in_profile=self._in_profile)
        if found := list(dict.fromkeys(against)):
            raise _Flaw(f"recorded as a pass, but {'; '.join(found)}")
        bundle = _on_listed_terms(replace(bundle, rule_overrides=self._rules), listed)
        try:
            if problem := departure(listed, bundle, in_profile=self._in_profile):
                return problem
            judgement = judge(bundle, outputs)
        # NumPy's answer to shapes that no real bundle has.
        except (ValueError, OverflowError) as error:
            raise _Flaw(f"changed: its bundle cannot be judged ({error})") from None
        if judgement.verdict is not Verdict.PASS:
            details = " ".join(judgement.message.splitlines()[:2])
            raise _Flaw(f"recorded as a pass, but its outputs are a {judgement.verdict}: {details}")
        if result.rules != tuple(rule.name for rule in bundle.all_rules):
            raise _Flaw("changed: its result and its bundle name different rules")
        if found := list(figure_contradictions(result, judgement)):
            raise _Flaw(f"changed: {'; '.join(found)}")
        if self._in_profile:
            self.backends.update(x.backend for x in read_program(bundle.program).delegate_calls())
        return ""

    def _load(self, attempt: Result) -> tuple[Bundle | None, list[Values]]:
        folder = attempt.evidence
        if folder is None:
            # As when a worker was killed.
            if attempt.verdict is Verdict.INFRA_ERROR:
                return None, []
            raise _Flaw("missing: its result names no folder of files")
        if folder not in self.unclaimed:
            raise _Flaw(f"missing, or another attempt's: {folder}")
        unread = self.unclaimed.pop(folder)
        PACKAGE_ATTEMPT.check(sum(unread.values()), folder)
        # Here, since a bundle that does not load is a finding, and one past a limit is refused.
        for name in sorted({MANIFEST, f"{PROBES}/{MANIFEST}"} & unread.keys()):
            BUNDLE_MANIFEST.check(unread[name], where := f"{folder}/{name}")
            require_small_manifest(self._read(where), where)

        def read(name: str) -> bytes:
            if unread.pop(name, None) is None:
                raise _Flaw(f"missing: {folder}/{name}")
            return self._read(f"{folder}/{name}")

        read(LOG)
        bundle = _bundle_of(attempt, read) if MANIFEST in unread else None
        outputs = []
        if attempt.verdict is not Verdict.PASS:
            unread = {n: 0 for n in unread if n != PROGRAM and not _OUTPUT_FILE.fullmatch(n)}
        elif bundle is None:
            return None, []
        else:
            for number, input_set in enumerate(bundle.sets):
                specs = enumerate(value.spec for value in input_set.expected)
                outputs.append(
                    tuple(Value(spec, read(f"{OUTPUTS}/{number}/{n}.bin")) for n, spec in specs)
                )
        if unread:
            raise _Flaw(f"extra: {folder}/{min(unread)}")
        return bundle, outputs


def is_declared_unsupported(result: Result) -> bool:
    """Say whether the target declared that it cannot do a case, before any program was made.

    A compiler or a device that gives up later has seen the case, and so has failed it.
    """
    is_early = result.stage in (Stage.EAGER, Stage.QUANTIZE) and result.program_sha256 is None
    return result.verdict is Verdict.UNSUPPORTED and is_early


def waived_cases(assessments: Mapping[str, Assessment]) -> dict[str, str]:
    """Return the waiver's reason for each waived case, by the case's id."""
    return {id: found.excuse for id, found in assessments.items() if found.mark is Mark.WAIVED}


def _bundle_of(attempt: Result, read: Callable[[str], bytes]) -> Bundle:
    try:
        bundle = parse_bundle(read, Path(attempt.evidence or ""))
    except UsageError as error:
        raise _Flaw(f"changed: its bundle does not load. {error}") from None
    claimed = vars(bundle.provenance) | {"program_sha256": bundle.program_sha256}
    for name, value in claimed.items():
        if getattr(attempt, name) != value:
            raise _Flaw(f"changed: its result and its bundle differ in {name}")
    return bundle


def _excuses(waiver: Waiver, result: Result) -> bool:
    covers = waiver.is_for(result.target) and waiver.names(result.suite, result.case)
    # A pass on easier terms than the list's has to be waived in so many words.
    any_failure = waiver.verdict is None and result.verdict is not Verdict.PASS
    return covers and (any_failure or waiver.verdict is result.verdict)


def _on_listed_terms(bundle: Bundle, listed: Listed) -> Bundle:
    """Return `bundle` without any allowance for its outputs that the list does not make."""
    by_layer = listed.terms is None or listed.terms.by_layer

    def held(rules: Sequence[OutputRule]) -> tuple[OutputRule, ...]:
        return tuple(OutputRule(own.name, own.grid, own.by_layer and by_layer) for own in rules)

    methods = {name: held(rules) for name, rules in bundle.method_rules.items()}
    return replace(bundle, rules=held(bundle.rules), method_rules=methods)
