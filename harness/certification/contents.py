"""Reads a package's own files, within limits, and checks them against its checksums."""

import contextlib
import hashlib
import io
import re
from collections.abc import Iterator

from harness.certification.archive import Archive
from harness.certification.manifest import (
    CHECKSUMS,
    FORMAT,
    MANIFEST,
    SIGNATURE,
    STATEMENT,
    WAIVERS,
    Manifest,
)
from harness.core import limits
from harness.core.errors import UsageError
from harness.core.progress import with_progress
from harness.core.stored import parse_json, refuse_newer, validated
from harness.reports import REPORT_FILES
from harness.results.evidence import CASES_FOLDER
from harness.results.result import Result
from harness.results.results_file import RESULTS_FILE, parse_result

_REQUIRED = (MANIFEST, RESULTS_FILE, *REPORT_FILES)
_TOP_LEVEL = {*_REQUIRED, CHECKSUMS, SIGNATURE, STATEMENT, WAIVERS}
_CHECKSUM_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def require_a_package(archive: Archive) -> None:
    """Raise UsageError if `archive` is no package, or one of a later format."""
    if not {MANIFEST, CHECKSUMS} & archive.sizes.keys():
        raise UsageError(
            f"{archive.path} is no certification package: it has no {MANIFEST}. "
            "Name the zip file that `certify` wrote"
        )
    # A later format may have other files, which are then no finding.
    content, where = None, archive.path / MANIFEST
    if MANIFEST in archive.sizes:
        data = archive.read(MANIFEST, limits.PACKAGE_MANIFEST)
        with contextlib.suppress(UsageError):
            content = parse_json(data, where, "")
    refuse_newer(content, where, FORMAT)


def file_problems(archive: Archive) -> Iterator[str]:
    """Yield each file that is changed, missing, repeated or extra. Raises UsageError on damage."""
    yield from (f"repeated: {name}" for name in archive.repeated)
    if CHECKSUMS not in archive.sizes:
        yield f"missing: {CHECKSUMS}"
        return
    data = archive.read(CHECKSUMS)
    lines = max(data.count(b"\n"), data.count(b"\r"))
    _require_at_most(lines, limits.MAX_ARCHIVE_MEMBERS, "lines", f"{archive.path / CHECKSUMS}")
    sums: dict[str, str] = {}
    for line in (line.decode(errors="replace") for line in data.splitlines()):
        if (parts := _CHECKSUM_LINE.fullmatch(line)) is None:
            yield f"changed: {CHECKSUMS} has the line {line[:100]!r}"
            return
        if parts[2] in sums:
            yield f"repeated: {parts[2]}, in {CHECKSUMS}"
        sums[parts[2]] = parts[1]
    for name in sorted({*sums, *_REQUIRED} - archive.sizes.keys()):
        yield f"missing: {name}"
    for name in with_progress(archive.sizes, "Checking", "file"):
        if name in (CHECKSUMS, SIGNATURE):
            continue
        in_an_attempt = name.startswith(f"{CASES_FOLDER}/") and name.count("/") >= 3
        if name not in sums or not (in_an_attempt or name in _TOP_LEVEL):
            yield f"extra: {name}"
        elif hashlib.sha256(archive.read(name)).hexdigest() != sums[name]:
            yield f"changed: {name}"


def read_manifest(archive: Archive) -> Manifest:
    """Read the manifest. Raises UsageError if it is damaged or past a limit."""
    where = archive.path / MANIFEST
    data = archive.read(MANIFEST, limits.PACKAGE_MANIFEST)
    require_small_manifest(data, f"{where}")
    return validated(Manifest, parse_json(data, where, "Ask for a new package"), where, FORMAT)


def require_small_manifest(data: bytes, where: str) -> None:
    """Raise UsageError if the JSON `data` of the manifest at `where` has too many values."""
    _require_at_most(_value_count(data), limits.MAX_PACKAGE_MANIFEST_VALUES, "values", where)


def read_package_results(archive: Archive) -> list[Result]:
    """Read every result. Raises UsageError if one is damaged, or they are past a limit."""
    path, data = f"{archive.path / RESULTS_FILE}", archive.read(RESULTS_FILE)
    _require_at_most(_value_count(data), limits.MAX_PACKAGE_RESULTS_FILE_VALUES, "values", path)
    results, attempts = [], 0
    for number, line in enumerate(io.BytesIO(data), 1):
        where = f"{path}, line {number}"
        _require_at_most(_value_count(line), limits.MAX_PACKAGE_RESULT_VALUES, "values", where)
        if not line.isspace():
            results.append(parse_result(line, where))
            attempts += _attempt_count(results[-1])
        _require_at_most(
            max(number, attempts), limits.MAX_PACKAGE_ATTEMPTS, "lines or attempts", path
        )
    return results


def _value_count(text: bytes) -> int:
    """Return an upper bound on the values in JSON `text`, without the memory to parse it."""
    return sum(map(text.count, b",[{"))


def _attempt_count(result: Result) -> int:
    return 1 + sum(map(_attempt_count, result.earlier_attempts))


def _require_at_most(count: int, limit: int, unit: str, where: str) -> None:
    if count > limit:
        raise UsageError(f"{where} is over the limit of {limit:,} {unit}. Ask for a new package")
