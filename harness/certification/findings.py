"""What `verify` and `certify` print."""

from collections import Counter
from collections.abc import Iterator

from harness.certification.assessment import Mark
from harness.certification.manifest import Manifest, devices_of
from harness.certification.must_pass import versions
from harness.certification.verification import Verification
from harness.interfaces.device import DeviceKind

_LONGEST_LINE = 600


def lines(found: Verification) -> Iterator[str]:
    """Yield the report on `found`, escaped so that a package's text cannot steer the terminal."""
    for line in _lines(found):
        plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_LONGEST_LINE])
        yield f"{plain}..." if len(line) > _LONGEST_LINE else plain


def _lines(found: Verification) -> Iterator[str]:
    if found.manifest is not None:
        yield from (f"{label + ':':<11}{text}" for label, text in _facts(found, found.manifest))
    yield from (f"{'Problem:':<11}{problem}" for problem in found.problems)
    if found.problems or found.manifest is None:
        count = len(found.problems)
        yield f"NOT VERIFIED: {count} problem{'s' if count > 1 else ''}"
        return
    devices = devices_of(found.results)
    where = ", ".join(dict.fromkeys(f"{device.name} ({device.kind})" for device in devices))
    waived = f", with {len(found.manifest.waived)} waived" if found.manifest.waived else ""
    too_large = sum(own.mark is Mark.TOO_LARGE for own in found.assessments.values())
    untested = f", with {too_large} too large to run" if too_large else ""
    version, newest = found.manifest.must_pass.version, versions()[-1]
    profile = f", {found.manifest.profile} profile" if found.manifest.profile else ""
    left_out = len(found.manifest.unsupported)
    share = f", with {left_out} of {len(found.results)} cases {Mark.UNSUPPORTED}"
    yield (
        f"Verified{' in part' if left_out or too_large else ''}: {found.manifest.target}{profile}, "
        f"{found.manifest.tier} tier, on {where}{share if left_out else ''}{waived}"
        f"{untested}, under list {version}"
    )
    if version < newest:
        yield f"It met the cases and limits of list {version}. The newest list is {newest}."
    if {device.kind for device in devices} & {DeviceKind.EMULATED, DeviceKind.SIMULATED}:
        yield "Emulated and simulated results certify no hardware."


def _facts(found: Verification, manifest: Manifest) -> Iterator[tuple[str, str]]:
    yield from found.statement.labelled().items() if found.statement else [("Vendor", "not stated")]
    yield "Created", manifest.created
    settings = ", ".join(map(str, manifest.settings.values()))
    yield "Target", manifest.target + (f" ({settings})" if settings else "")
    if manifest.profile:
        yield "Profile", manifest.profile
        yield "Back end", ", ".join(found.backends) or "none"
    yield "Tier", manifest.tier
    yield "List", f"version {manifest.must_pass.version}, sha256 {manifest.must_pass.sha256}"
    yield "Toolchain", ", ".join(f"{name} {number}" for name, number in manifest.toolchain.items())
    devices = devices_of(found.results)
    for device in devices:
        identity = "".join(f", {key} {value}" for key, value in device.identity.items())
        yield "Ran on", f"{device.name} ({device.kind}){identity}"
    if not devices:
        yield "Ran on", "nothing"
    yield "Signature", found.signature
    if found.listed is None:
        return
    cases = found.listed.cases
    marks = Counter(assessment.mark for assessment in found.assessments.values())
    tally = "".join(f", {marks[mark]} {mark}" for mark in Mark if marks[mark])
    yield "Cases", f"{len(cases)} listed{tally}"
    for id, assessment in found.assessments.items():
        name = f"{cases[id].suite}/{cases[id].case}"
        if assessment.mark is Mark.WAIVED:
            yield "Waived", f"{name}: {assessment.excuse} [{assessment.shortfall}]"
        elif assessment.mark is Mark.UNSUPPORTED:
            yield "Cannot do", f"{name}: {manifest.unsupported.get(id, 'no reason is given')}"
        elif assessment.mark is Mark.TOO_LARGE:
            yield "Not run", f"{name}: {assessment.shortfall}"
        elif assessment.mark is Mark.PASSED and cases[id].terms is None:
            yield "Note", f"{name} was judged by its bundle's own rule, since the list fixes none"
