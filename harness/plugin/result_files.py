"""The files that go with a result, on their way to the machine that writes the report."""

import logging
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from harness.core.errors import UsageError
from harness.core.verdicts import Verdict
from harness.plugin.options import Run
from harness.results.recording import Evidence

if TYPE_CHECKING:
    from harness.results.result import Result

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResultFiles:
    """The content of one result's files, by their paths. xdist can send it between machines."""

    # For the report's folder, and for that of --save-bundles. Either may be empty.
    attempt: dict[str, bytes]
    bundle: dict[str, bytes]

    @classmethod
    def of(cls, result: "Result", evidence: Evidence, run: Run) -> "ResultFiles":
        """Gather those of a result's files that `run` asks to keep."""
        from harness.judging.bundle_files import bundle_files
        from harness.results.evidence import evidence_files, is_worth_keeping

        keeps = run.report is not None and (run.certifying or is_worth_keeping(result, evidence))
        saves = run.bundles is not None and result.verdict is not Verdict.UNSUPPORTED
        return cls(
            evidence_files(result, evidence) if keeps else {},
            bundle_files(evidence.bundle) if saves and evidence.bundle else {},
        )

    def deliver(self, result: "Result", run: Run) -> "Result":
        """Write the files, and return the result with the name of their folder.

        A failure to write goes into `run.write_errors`, which stops the run.
        """
        try:
            return self._write(result, run)
        except UsageError as error:
            run.write_errors.append(str(error))
            return result

    def _write(self, result: "Result", run: Run) -> "Result":
        from harness.judging.bundle_files import save_bundle_files
        from harness.reports.run_folder import writing
        from harness.results.evidence import (
            CASES_FOLDER,
            FAILURES_FOLDER,
            folder_name,
            save_attempt,
        )

        for path in map(PurePosixPath, (*self.attempt, *self.bundle)):
            if path.is_absolute() or ".." in path.parts:
                raise UsageError(f"A worker sent a file for outside its folder: {path}")
        if self.bundle and run.bundles is not None:
            folder = run.bundles / folder_name(result, with_device=False)
            if folder.is_symlink():
                raise UsageError(f"{folder} is a link. Remove it, or save the bundles elsewhere")
            logger.info("Saving the bundle in %s", folder)
            with writing("bundles", run.bundles):
                save_bundle_files(self.bundle, folder)
        if not self.attempt or run.report is None:
            return result
        parent = run.report / (CASES_FOLDER if run.certifying else FAILURES_FOLDER)
        with writing("a report", run.report):
            folder = save_attempt(self.attempt, parent / folder_name(result))
        return result.model_copy(update={"evidence": folder.relative_to(run.report).as_posix()})
