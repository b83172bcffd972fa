"""Saves what it takes to look into a failure."""

import itertools
from pathlib import Path

from harness.bundle_files import save_bundle, save_outputs
from harness.recording import Evidence
from harness.result import Result


def save_evidence(result: Result, evidence: Evidence, parent: Path) -> Path:
    """Into a new folder within `parent`, one for each attempt. Returns that folder."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = next(path for n in itertools.count(1) if not (path := parent / str(n)).exists())
    folder.mkdir()
    text = f"{result}\n\n{evidence.log}"
    (folder / "log.txt").write_text(text, encoding="utf-8", errors="backslashreplace")
    if evidence.bundle is not None:
        save_bundle(evidence.bundle, folder)
    elif evidence.program is not None:
        (folder / "program.pte").write_bytes(evidence.program)
    save_outputs(evidence.output_sets, folder / "outputs")
    return folder
