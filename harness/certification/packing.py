"""Makes a package of a finished run's folder."""

import hashlib
import platform
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from harness.certification import signature
from harness.certification.assessment import Assessment, Assessor, Mark, waived_cases
from harness.certification.disclosure import disclosed
from harness.certification.manifest import (
    CHECKSUMS,
    MANIFEST,
    SIGNATURE,
    ListName,
    Manifest,
    Options,
    attempts,
    devices_of,
)
from harness.certification.must_pass import MustPass, installed_limits
from harness.certification.vendor_files import Statement, Waiver
from harness.certification.work_folder import attempt_files
from harness.core.errors import UsageError
from harness.core.limits import PACKAGE_MEMBER, read_limited
from harness.core.progress import with_progress
from harness.core.toolchain import toolchain
from harness.core.verdicts import Verdict
from harness.interfaces.target import Target
from harness.reports import REPORT_FILES, write_reports
from harness.results.evidence import LOG
from harness.results.result import Result
from harness.results.results_file import RESULTS_FILE, read_results


@dataclass(frozen=True)
class Submission:
    """What was asked for, checked before any case runs."""

    target: Target
    device: str
    tier: str
    listed: MustPass
    deadline: float
    statement: Statement | None
    waivers: tuple[Waiver, ...]
    # The statement and the waivers as they were written, by their names in the package.
    documents: dict[str, bytes]
    key: Path | None


def pack(submission: Submission, folder: Path, package: Path) -> None:
    """Zip the run of `submission` in `folder` as `package`, with what `disclosure` lets out.

    Raises:
        UsageError: Something has the name `package`. It is left alone, and so is the run.
    """
    listed = submission.listed
    recorded = sorted(read_results(folder), key=lambda result: result.id)
    results = [disclosed(result, submission.tier, submission.device) for result in recorded]
    by_folder = {attempt.evidence: attempt for result in results for attempt in attempts(result)}
    # A run that was killed may have left folders that no result names.
    files = {name: owner for name, owner in attempt_files(folder).items() if owner in by_folder}
    # A log holds what tools and devices printed, so the package's has the verdict alone.
    made = {f"{owner}/{LOG}": f"{by_folder[owner]}\n".encode() for owner in files.values()}

    def read(name: str) -> bytes:
        return made[name] if name in made else read_limited(folder / name, PACKAGE_MEMBER)

    sizes = {
        name: len(made[name]) if name in made else (folder / name).stat().st_size for name in files
    }
    assessor = Assessor(listed, sizes, read, submission.waivers)
    assessments = {
        result.id: assessor.assess(listed.cases[result.id], result)
        for result in with_progress(results, "Judging", "case")
        if result.id in listed.cases
    }
    unsupported = {
        result.id: result.main_line
        for result in recorded
        if result.id in assessments and assessments[result.id].mark is Mark.UNSUPPORTED
    }
    manifest = _manifest(submission, results, assessments, unsupported)
    with tempfile.TemporaryDirectory(prefix=".packing-", dir=folder) as name:
        staging = Path(name)
        _write_reports(submission, manifest, results, assessments, staging, files)
        top_level = submission.documents | {
            MANIFEST: manifest.model_dump_json(indent=1).encode() + b"\n",
            RESULTS_FILE: "".join(result.model_dump_json() + "\n" for result in results).encode(),
            **{report: (staging / report).read_bytes() for report in REPORT_FILES},
        }
        made |= top_level
        _write_zip(staging / "package.zip", [*top_level, *files], read, submission.key)
        try:
            # Claims the name, which something may have taken during a long run.
            package.touch(exist_ok=False)
        except FileExistsError:
            raise UsageError(f"{package} exists. Move it away, and add --resume") from None
        (staging / "package.zip").replace(package)


def _manifest(
    submission: Submission,
    results: list[Result],
    assessments: dict[str, Assessment],
    unsupported: dict[str, str],
) -> Manifest:
    listed = submission.listed
    return Manifest(
        format=2,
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
        waived=waived_cases(assessments),
        signed=submission.key is not None,
        profile=listed.profile,
        unsupported=unsupported,
    )


def _write_zip(
    path: Path, members: list[str], read: Callable[[str], bytes], key: Path | None
) -> None:
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        sums = []
        for name in with_progress(members, "Packing", "file"):
            data = read(name)
            sums.append(f"{hashlib.sha256(data).hexdigest()}  {name}\n")
            _add(archive, name, data)
        _add(archive, CHECKSUMS, checksums := "".join(sums).encode())
        if key is not None:
            _add(archive, SIGNATURE, signature.sign(checksums, key))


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
    files: Iterable[str],
) -> None:
    labels = submission.statement.labelled() if submission.statement else {"Vendor": "not stated"}
    labels |= {
        "Target": manifest.target,
        **({"Profile": manifest.profile} if manifest.profile else {}),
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
    notes += [f"{id} {Mark.UNSUPPORTED}: {reason}" for id, reason in manifest.unsupported.items()]
    packed = {str(path) for name in files for path in (name, *PurePosixPath(name).parents)}
    write_reports(
        results,
        folder,
        statement=labels,
        waivers=manifest.waived,
        notes=notes,
        is_present=packed.__contains__,
    )
