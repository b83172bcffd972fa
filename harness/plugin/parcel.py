"""The files that go with a result, on their way to the machine that writes the report."""

import shutil
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from harness.plugin.options import Run
from harness.recording import Evidence
from harness.verdicts import Verdict

if TYPE_CHECKING:
    from harness.result import Result


@dataclass(frozen=True)
class Parcel:
    # For the report's folder, and for that of --save-bundles. Either may be empty.
    attempt: dict[str, bytes]
    bundle: dict[str, bytes]

    @classmethod
    def of(cls, result: "Result", evidence: Evidence, run: Run) -> "Parcel":
        from harness.bundle_files import bundle_files
        from harness.evidence import evidence_files, is_worth_keeping

        keeps = run.report is not None and (run.certifying or is_worth_keeping(result, evidence))
        saves = run.bundles is not None and result.verdict is not Verdict.UNSUPPORTED
        return cls(
            evidence_files(result, evidence) if keeps else {},
            bundle_files(evidence.bundle) if saves and evidence.bundle else {},
        )

    def deliver(self, result: "Result", run: Run) -> "Result":
        """Writes the files, and returns the result with the name of their folder."""
        from harness.bundle_files import write_files
        from harness.evidence import CASES_FOLDER, FAILURES_FOLDER, folder_name, save_attempt

        for path in map(PurePosixPath, (*self.attempt, *self.bundle)):
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"a worker sent a file for outside its folder: {path}")
        if self.bundle and run.bundles is not None:
            folder = run.bundles / folder_name(result, with_device=False)
            shutil.rmtree(folder, ignore_errors=True)
            write_files(self.bundle, folder)
        if not self.attempt or run.report is None:
            return result
        parent = run.report / (CASES_FOLDER if run.certifying else FAILURES_FOLDER)
        folder = save_attempt(self.attempt, parent / folder_name(result))
        return result.model_copy(update={"evidence": folder.relative_to(run.report).as_posix()})
