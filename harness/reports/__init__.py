"""Writes a run's folder and its reports, and merges and compares runs. Imports no torch.

junit.xml, report.html and summary.md are made from the results alone.
"""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.reports.digest import Digest
    from harness.reports.run_reader import RunReader
    from harness.results.result import Result

logger = logging.getLogger(__name__)

JUNIT_FILE, PAGE_FILE, SUMMARY_FILE = REPORT_FILES = ("junit.xml", "report.html", "summary.md")


def write_reports(
    results: Iterable["Result"],
    folder: Path,
    *,
    statement: Mapping[str, str] | None = None,
    waivers: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    reader: "RunReader | None" = None,
    is_present: Callable[[str], bool] | None = None,
) -> "Digest":
    """Write REPORT_FILES into `folder`, in place of any that we wrote there before.

    Args:
        results: Read once.
        folder: Made if it is absent.
        statement: Labels and their texts. It makes this a certification, where expectations
            excuse nothing.
        waivers: The reason for each waived result's id.
        notes: Warnings about the run as a whole.
        reader: What yields `results`. It then says how the runs were made, and what they lack.
        is_present: Whether a path of evidence will lie beside the reports. By default, whether it
            is in `folder` now.

    Returns:
        The rows, counts and warnings that the reports show.

    Raises:
        UsageError: Someone else's file, or a link, has one of the names.
    """
    from harness.core.stored import write_atomically
    from harness.reports.digest import Digest
    from harness.reports.junit import junit_xml
    from harness.reports.markdown import markdown_summary
    from harness.reports.page import page
    from harness.reports.run_ownership import require_ours

    require_ours(folder, REPORT_FILES)
    is_present = is_present or (lambda path: os.path.lexists(folder / path))
    digest = Digest(results, statement, waivers or {}, notes, reader, is_present)
    folder.mkdir(parents=True, exist_ok=True)
    makers = {JUNIT_FILE: junit_xml, PAGE_FILE: page, SUMMARY_FILE: markdown_summary}
    for name, make in makers.items():
        logger.info("Writing %s", folder / name)
        write_atomically(folder / name, make(digest))
    return digest
