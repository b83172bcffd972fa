"""The folder that `etconform check --report` writes. Imports no torch."""

from collections.abc import Sequence
from pathlib import Path

from harness.reports.model_page import model_page_path, write_model_page
from harness.reports.run_folder import RunFolder, writing
from harness.results.evidence import FAILURES_FOLDER, folder_name, is_worth_keeping, save_evidence
from harness.results.recording import Evidence
from harness.results.result import Result

_WHAT = "a report"


class CheckReport:
    """A run's folder, with the model's page for each target.

    Nothing in the folder changes until the first result comes, so input that is refused on the way
    leaves an earlier report where it is.

    Args:
        path: The folder, which is made if it is absent.
        subject: The model or the program, as the command line names it.
        targets: Those that will get a page.

    Raises:
        UsageError: The folder holds someone else's files under our names, or cannot be written.
    """

    def __init__(self, path: Path, subject: str, targets: Sequence[str]) -> None:
        for target in targets:
            model_page_path(path, target)
        with writing(_WHAT, path):
            self._folder = RunFolder(path, {"check": subject, "--target": list(targets)})
        self._path = path
        self._pages: list[Path] = []

    def add(self, result: Result, evidence: Evidence) -> Result:
        """Record a result, and return it with the folder of its evidence, if that was kept."""
        with writing(_WHAT, self._path):
            if not self._pages and (moved_to := self._folder.begin()):
                print(f"The report that was there before is now in {moved_to}")
            if is_worth_keeping(result, evidence):
                parent = self._path / FAILURES_FOLDER / folder_name(result)
                kept = save_evidence(result, evidence, parent).relative_to(self._path)
                result = result.model_copy(update={"evidence": kept.as_posix()})
            self._folder.append([result])
        self._pages.append(write_model_page(result, self._path))
        return result

    def close(self) -> None:
        """Mark the run as finished, write its reports, and say where the pages are."""
        with writing(_WHAT, self._path):
            self._folder.close(finished=True)
        print(f"\nReport: {', '.join(map(str, [*self._pages, self._folder.page]))}")
