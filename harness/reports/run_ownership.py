"""Tells the files of a run's folder from other people's files that have the same names.

They are known by their content. A hidden marker would not do: earlier releases wrote none, and CI
services leave hidden files out of their artifacts.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from harness.core.errors import UsageError
from harness.reports import JUNIT_FILE, PAGE_FILE, SUMMARY_FILE
from harness.reports.run_file import JOURNAL_FILE, RUN_FILE
from harness.results.evidence import CASES_FOLDER, FAILURES_FOLDER
from harness.results.results_file import RESULTS_FILE

LOCK_FILE = ".lock"
EARLIER_FOLDER = "earlier"

_HEAD_BYTES = 2**16
# The start of each file matches all of its patterns.
_SIGNATURES = {
    RUN_FILE: [rb'"format"\s*:\s*\d', rb'"toolchain"\s*:\s*\{', rb'"options"\s*:\s*\{'],
    RESULTS_FILE: [rb'"format"\s*:\s*\d', rb'"suite"\s*:', rb'"target"\s*:', rb'"verdict"\s*:'],
    JOURNAL_FILE: [rb'"format"\s*:\s*\d', rb'"test"\s*:', rb'"failed"\s*:', rb'"results"\s*:'],
    JUNIT_FILE: [rb'\A[^\n]*\n<testsuites name="etconform"'],
    PAGE_FILE: [rb'<p class="eyebrow">etconform '],
    SUMMARY_FILE: [rb"\A## (Conformance|Certification) report: (\d|no results|incomplete|mixed)"],
}
_LINE_STARTS = (b'{"format":N,"id"', b'{"format":N,"test"')
_OUR_NAMES = (*_SIGNATURES, FAILURES_FOLDER, CASES_FOLDER, EARLIER_FOLDER, LOCK_FILE)
# The names of the folders at each level.
_EVIDENCE_LAYOUT = (r".+-[0-9a-f]{8}", r"\d+(-\d+)?")
_EARLIER_LAYOUT = (r"\d+",)


def require_ours(folder: Path, names: Iterable[str] = _OUR_NAMES) -> None:
    """Check that etconform made whatever `folder` holds under these names.

    Raises:
        UsageError: One of them is a link, or someone else's file or folder.
    """
    foreign = [
        name for name in names if os.path.lexists(folder / name) and not _is_ours(folder / name)
    ]
    if foreign:
        shown = [f"{name} (a link)" if (folder / name).is_symlink() else name for name in foreign]
        raise UsageError(
            f"{folder} holds {', '.join(shown)}, which etconform did not write and will not "
            "replace. Name another folder, or move that away"
        )


def _is_ours(path: Path) -> bool:
    if path.is_symlink():
        return False
    if path.name in (FAILURES_FOLDER, CASES_FOLDER, EARLIER_FOLDER):
        layout = _EARLIER_LAYOUT if path.name == EARLIER_FOLDER else _EVIDENCE_LAYOUT
        if not path.is_dir():
            return False
        # Nothing in `earlier` is ever changed, so its owner may rename what is there.
        if path.name == EARLIER_FOLDER or not any(path.iterdir()):
            return _holds_a_run(path.parent) or (any(path.iterdir()) and _fits(path, layout))
        return _fits(path, layout)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.name == LOCK_FILE:
        return not head
    if all(re.search(pattern, head) for pattern in _SIGNATURES[path.name]):
        return True
    # A run leaves these empty if it has no result, and with part of a line if it is killed.
    start = re.sub(rb"\d", b"N", head[:15])
    begun = b"\n" not in head and any(usual.startswith(start) for usual in _LINE_STARTS)
    return path.name in (RESULTS_FILE, JOURNAL_FILE) and begun and _holds_a_run(path.parent)


def _holds_a_run(folder: Path) -> bool:
    return _is_ours(folder / RUN_FILE) or _is_ours(folder / PAGE_FILE)


def _fits(folder: Path, layout: tuple[str, ...]) -> bool:
    """Say whether `folder` holds only real folders, whose names match `layout` level by level."""
    return not layout or all(
        re.fullmatch(layout[0], path.name)
        and not path.is_symlink()
        and path.is_dir()
        and _fits(path, layout[1:])
        for path in folder.iterdir()
        # macOS leaves one in each folder that is looked at.
        if path.name != ".DS_Store"
    )
