"""Makes a package of a finished run's folder."""

import hashlib
import platform
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness.certification import manifest as names
from harness.certification import signature
from harness.certification.assessment import Assessment, Assessor, Mark
from harness.certification.manifest import ListName, Manifest, Options, attempts, devices_of
from harness.certification.must_pass import MustPass, installed_limits
from harness.certification.progress import progress
from harness.certification.vendor_files import Statement, Waiver
from harness.reports import REPORT_FILES, write_reports
from harness.result import Result
from harness.results_file import RESULTS_FILE, read_results
from harness.target import Target
from harness.toolchain import toolchain
from harness.verdicts import Verdict


@dataclass(frozen=True)
class Submission:
    """What was asked for, checked before any case runs."""

    target: Target
    tier: str
    listed: MustPass
    deadline: float
    statement: Statement | None
    waivers: tuple[Waiver, ...]
    # The statement and the waivers as they were written, by their names in the package.
    documents: dict[str, bytes]
    key: Path | None


def pack(submission: Submission, folder: Path, package: Path) -> None:
    listed = submission.listed
    results = sorted(read_results(folder), key=lambda result: result.id)
    # A run that was killed may have left folders that no result names.
    kept = [folder / each.evidence for one in results for each in attempts(one) if each.evidence]
    paths = sorted(path for each in kept for path in each.rglob("*") if path.is_file())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
    assessor = Assessor(
        listed, sizes, lambda name: (folder / name).read_bytes(), submission.waivers
    )
    assessments = {
        result.id: assessor.assess(listed.cases[result.id], result)
        for result in progress(results, "Judging", "case")
        if result.id in listed.cases
    }
    manifest = Manifest(
        format=1,
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        must_pass=ListName(version=listed.version, sha256=listed.sha256),
        target=submission.target.name,
        tier=submission.tier,
        settings=dict(submission.target.settings),
        options=Options(
            seed=listed.seed, deadline=submission.deadline, lowering_cache=False, shortcuts=False
        ),
        toolchain=toolchain(),
        host=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        devices=devices_of(results),
        limits=installed_limits(),
        waived={id: each.excuse for id, each in assessments.items() if each.mark is Mark.WAIVED},
        signed=submission.key is not None,
    )
    _write_reports(submission, manifest, results, assessments, folder)
    made = submission.documents | {
        names.MANIFEST: manifest.model_dump_json(indent=1).encode() + b"\n",
        RESULTS_FILE: "".join(each.model_dump_json() + "\n" for each in results).encode(),
    }
    with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED) as archive:
        sums = []
        for name in progress([*made, *REPORT_FILES, *sizes], "Packing", "file"):
            data = made[name] if name in made else (folder / name).read_bytes()
            sums.append(f"{hashlib.sha256(data).hexdigest()}  {name}\n")
            _add(archive, name, data)
        _add(archive, names.CHECKSUMS, checksums := "".join(sums).encode())
        if submission.key is not None:
            _add(archive, names.SIGNATURE, signature.sign(checksums, submission.key))


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    entry = zipfile.ZipInfo(name, datetime.now(UTC).timetuple()[:6])
    entry.external_attr = 0o100644 << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def _write_reports(
    submission: Submission,
    manifest: Manifest,
    results: list[Result],
    assessments: dict[str, Assessment],
    folder: Path,
) -> None:
    labels = submission.statement.labelled() if submission.statement else {"Vendor": "not stated"}
    labels |= {
        "Target": manifest.target,
        "Tier": manifest.tier,
        "Must-pass list": f"version {manifest.must_pass.version}, {manifest.must_pass.sha256}",
        "Created": manifest.created,
    }
    # A report shows verdicts, and these fall short with a verdict that is no failure.
    notes = [
        f"{result.id} {found.mark}: {'; '.join(filter(None, [found.shortfall, *found.flaws]))}"
        + (f" ({found.excuse})" if found.excuse else "")
        for result in results
        if (found := assessments.get(result.id)) and not result.verdict.is_failure
        if found.mark is Mark.FAILED or (found.excuse and result.verdict is Verdict.PASS)
    ]
    write_reports(results, folder, statement=labels, waivers=manifest.waived, notes=notes)
