"""Checks a package against this installation's own copy of the list that it names."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.certification import contents, must_pass, signature
from harness.certification.archive import Archive
from harness.certification.assessment import Assessment, Assessor, Mark, waived_cases
from harness.certification.manifest import (
    CHECKSUMS,
    SIGNATURE,
    STATEMENT,
    WAIVERS,
    Manifest,
    attempts,
    devices_of,
)
from harness.certification.must_pass import MustPass
from harness.certification.vendor_files import Statement, Waiver, parse_statement, parse_waivers
from harness.core.columns import counted
from harness.core.limits import VENDOR_FILE, read_limited
from harness.core.progress import with_progress
from harness.core.settings import TIERS
from harness.results.result import Result


@dataclass
class Verification:
    """All that `verify` found in a package. The package is good if there are no `problems`."""

    problems: list[str] = field(default_factory=list)
    # None if the files are not as they were packed, so that nothing in them can be relied on.
    manifest: Manifest | None = None
    statement: Statement | None = None
    signature: str = "none"
    listed: MustPass | None = None
    results: list[Result] = field(default_factory=list)
    assessments: dict[str, Assessment] = field(default_factory=dict)
    # Under a profile, the back ends that the programs of the passed cases call.
    backends: list[str] = field(default_factory=list)


def verify(
    path: Path,
    *,
    devices: Sequence[str] = (),
    allowed_signers: Path | None = None,
    profile: str | None = None,
) -> Verification:
    """Check the package at `path`, and return all that was found.

    Args:
        path: The zip file.
        devices: The names or kinds, if any, that all programs must have run on.
        allowed_signers: If given, a key in this file must have signed the package.
        profile: If given, the package must be of this profile, and not be verified only in part.

    Raises:
        UsageError: The package is damaged, of a later format or past a limit.
    """
    if allowed_signers is not None:
        read_limited(allowed_signers, VENDOR_FILE)
    with contextlib.closing(Archive(path)) as archive:
        contents.require_a_package(archive)
        found = Verification(list(contents.file_problems(archive)))
        if found.problems:
            return found
        found.manifest = manifest = contents.read_manifest(archive)
        if STATEMENT in archive.sizes:
            statement = _vendor_file(archive, STATEMENT)
            found.statement = parse_statement(statement, path / STATEMENT)
        found.results = contents.read_package_results(archive)
        _check_signature(archive, manifest, allowed_signers, found)
        found.problems += _device_problems(manifest, found.results, devices)
        found.listed = _known_list(manifest)
        if found.listed is None:
            name = f"the profile {manifest.profile} on " if manifest.profile else ""
            found.problems.append(
                f"unknown list: version {manifest.must_pass.version} for {name}{manifest.target}, "
                f"tier {manifest.tier}, with the hash {manifest.must_pass.sha256}. If it is from "
                "a later release, upgrade etconform"
            )
        else:
            found.problems += _setting_problems(manifest, found.listed)
            _check_cases(archive, manifest, found.listed, found)
        found.problems += _profile_problems(manifest, found, profile) if profile else ()
    return found


def _check_signature(
    archive: Archive, manifest: Manifest, allowed: Path | None, found: Verification
) -> None:
    if SIGNATURE not in archive.sizes:
        if manifest.signed or allowed is not None:
            found.problems.append(f"missing: the signature, {SIGNATURE}")
    elif allowed is None and not signature.can_check():
        found.signature = "NOT CHECKED, since ssh-keygen was not found"
    else:
        signed, made = archive.read(CHECKSUMS), archive.read(SIGNATURE, VENDOR_FILE)
        try:
            found.signature = signature.signer(signed, made, allowed)
        except signature.BadSignature as bad:
            found.signature = "BAD"
            found.problems.append(f"bad signature: {bad}")


def _device_problems(
    manifest: Manifest, results: list[Result], required: Sequence[str]
) -> Iterator[str]:
    used = devices_of(results)
    if used != manifest.devices:
        yield "changed: the manifest and the results name different devices"
    for name, kind in dict.fromkeys((ran.name, ran.kind) for ran in used) if required else ():
        if name not in required and kind not in required:
            yield f"wrong device: programs ran on {name} ({kind}), not on {' or '.join(required)}"


def _profile_problems(manifest: Manifest, found: Verification, required: str) -> Iterator[str]:
    untested = sum(
        assessment.mark in (Mark.UNSUPPORTED, Mark.TOO_LARGE)
        for assessment in found.assessments.values()
    )
    if manifest.profile != required:
        yield f"wrong profile: the package has {manifest.profile or 'none'}, not {required}"
    elif untested:
        yield f"partial profile: the target did not run {counted(untested, 'case')}"


def _known_list(manifest: Manifest) -> MustPass | None:
    named = manifest.must_pass
    if named.version not in must_pass.versions() or manifest.tier not in TIERS:
        return None
    try:
        listed = must_pass.must_pass(
            named.version, manifest.target, manifest.tier, manifest.profile
        )
    except must_pass.UnlistedTarget:
        return None
    return listed if listed.sha256 == named.sha256 else None


def _setting_problems(manifest: Manifest, listed: MustPass) -> Iterator[str]:
    for name, limits in listed.limits.items():
        if manifest.limits.get(name) != limits:
            yield f"loosened rule: '{name}' had other limits than the list's"
    if manifest.options.lowering_cache or manifest.options.shortcuts:
        yield "shortcut: the run had the lowering cache or the shortcuts on"
    if manifest.options.seed != listed.seed:
        yield f"changed: the seed was {manifest.options.seed}, and the list's is {listed.seed}"


def _vendor_file(archive: Archive, name: str) -> bytes:
    """Read a vendor's document as UTF-8. A list 1 package may hold UTF-16, and is sealed."""
    data = archive.read(name, VENDOR_FILE)
    return data.decode(json.detect_encoding(data), "replace").encode()


def _check_cases(
    archive: Archive, manifest: Manifest, listed: MustPass, found: Verification
) -> None:
    waivers: Sequence[Waiver] = ()
    if WAIVERS in archive.sizes:
        written = _vendor_file(archive, WAIVERS)
        waivers = parse_waivers(written, archive.path / WAIVERS)
    assessor = Assessor(listed, archive.sizes, archive.read, waivers)
    counts = Counter(result.id for result in found.results)
    problems = found.problems
    problems += [f"missing: a result for {id}" for id in listed.cases if id not in counts]
    problems += [f"extra: a result for {id}" for id in counts if id not in listed.cases]
    problems += [f"repeated: {n} results for {id}" for id, n in counts.items() if n > 1]
    for result in with_progress(found.results, "Judging", "case"):
        if result.id not in listed.cases or result.id in found.assessments:
            continue
        entry = listed.cases[result.id]
        found.assessments[result.id] = assessment = assessor.assess(entry, result)
        assessment.flaws += dict.fromkeys(_record_flaws(result, manifest, listed))
        if assessment.flaws:
            assessment.mark = Mark.FAILED
        if assessment.mark is Mark.FAILED:
            texts = filter(None, [assessment.shortfall, *assessment.flaws])
            problems += [f"{entry.suite}/{entry.case}: {text}" for text in texts]
    problems += [f"extra: {folder}" for folder in assessor.unclaimed]
    if waived_cases(found.assessments) != manifest.waived:
        problems.append("changed: the manifest does not name the cases that the waivers excuse")
    marks = {id: assessment.mark for id, assessment in found.assessments.items()}
    if {id for id in marks if marks[id] is Mark.UNSUPPORTED} != manifest.unsupported.keys():
        problems.append("changed: the manifest does not name the cases that are unsupported")
    found.backends = sorted(assessor.backends)
    passed = sum(mark is Mark.PASSED for mark in marks.values())
    if not problems and not passed:
        problems.append("no case passed, so the package shows nothing")
    elif not problems and listed.profile and 2 * passed <= len(listed.cases):
        problems.append(
            f"too few cases passed: {passed} of {len(listed.cases)}. A profile needs more than "
            "half, whatever is declared unsupported or waived"
        )


def _record_flaws(result: Result, manifest: Manifest, listed: MustPass) -> Iterator[str]:
    entry = listed.cases[result.id]
    wanted = {"id": entry.id, "suite": entry.suite, "case": entry.case, "seed": listed.seed}
    wanted |= {"target": manifest.target, "toolchain": manifest.toolchain}
    for attempt in attempts(result):
        if attempt.shortcuts:
            yield f"it used a shortcut: {', '.join(attempt.shortcuts)}"
        if attempt.expected or attempt.expectation:
            yield "it names an expectation, and those excuse nothing here"
        for name, value in wanted.items():
            if getattr(attempt, name) != value:
                yield f"changed: its {name} is {getattr(attempt, name)}, not {value}"
        # The result of a killed worker has none.
        if attempt.evidence is not None and attempt.settings != manifest.settings:
            yield f"changed: its settings are {attempt.settings}, not {manifest.settings}"
