"""junit.xml, report.html and summary.md, made from results alone. Imports no torch."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.reports.digest import Digest
    from harness.result import Result

JUNIT_FILE, PAGE_FILE, SUMMARY_FILE = REPORT_FILES = ("junit.xml", "report.html", "summary.md")


def write_reports(
    results: Iterable["Result"],
    folder: Path,
    *,
    statement: Mapping[str, str] | None = None,
    waivers: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
) -> "Digest":
    """Writes REPORT_FILES, in place of any that are there. `results` is read once.

    A `statement`, as labels and their texts, makes this a certification, where expectations
    excuse nothing. `waivers` has the reason for each waived result's id. `notes` are warnings
    about the run as a whole, such as that it was interrupted.
    """
    from harness.reports.digest import Digest
    from harness.reports.junit import junit_xml
    from harness.reports.markdown import markdown_summary
    from harness.reports.page import page

    digest = Digest(results, statement, waivers or {}, notes)
    folder.mkdir(parents=True, exist_ok=True)
    makers = {JUNIT_FILE: junit_xml, PAGE_FILE: page, SUMMARY_FILE: markdown_summary}
    for name, make in makers.items():
        # So that a reader never finds half a report.
        unfinished = folder / f".{name}.part"
        try:
            with unfinished.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(make(digest))
            unfinished.replace(folder / name)
        finally:
            unfinished.unlink(missing_ok=True)
    return digest
