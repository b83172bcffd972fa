"""Saves what it takes to look into an attempt: its log, its bundle and the device's outputs."""

import hashlib
import logging
import re
from pathlib import Path

from harness.core.ownership import new_folder
from harness.core.values import Value
from harness.core.verdicts import Verdict
from harness.judging.bundle_files import PROGRAM, Files, bundle_files, value_files, write_files
from harness.results.recording import Evidence
from harness.results.result import Result

logger = logging.getLogger(__name__)

FAILURES_FOLDER = "failures"
# In its place, where every attempt is kept.
CASES_FOLDER = "cases"
LOG = "log.txt"
OUTPUTS = "outputs"


def is_worth_keeping(result: Result, evidence: Evidence) -> bool:
    """Say whether the attempt failed, differs between devices, or only lacked a device."""
    unrun = result.verdict is Verdict.NOT_RUN and evidence.bundle is not None
    return result.verdict.is_failure or bool(result.differs_from) or unrun


def folder_name(result: Result, *, with_device: bool = True) -> str:
    """Return a safe, unique folder name for a result's case, target and, `with_device`, device."""
    device = f"-{result.device or 'lowering'}" if with_device else ""
    case, where = (
        re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII)
        for text in (f"{result.suite}-{result.case}", result.target + device)
    )
    # Cutting and cleaning can make two names one.
    unique = hashlib.sha256(result.id.encode(errors="replace")).hexdigest()[:8]
    return f"{case[:100]}-{where[:100]}-{unique}"


def evidence_files(result: Result, evidence: Evidence) -> Files:
    """Return an attempt's log, its program or bundle, and the device's outputs, by their paths."""
    files = {LOG: f"{result}\n\n{evidence.log}".encode(errors="backslashreplace")}
    bundle = evidence.bundle
    if bundle is None:
        return files if evidence.program is None else files | {PROGRAM: evidence.program}
    for number, (outputs, given) in enumerate(zip(evidence.output_sets, bundle.sets, strict=False)):
        paired = tuple(map(_laid_out_like, outputs, given.expected))
        files |= value_files(paired + outputs[len(paired) :], f"{OUTPUTS}/{number}")
    return files | bundle_files(bundle)


def save_evidence(result: Result, evidence: Evidence, parent: Path) -> Path:
    """Write an attempt's evidence into a new folder within `parent`, and return that folder."""
    return save_attempt(evidence_files(result, evidence), parent)


def save_attempt(files: Files, parent: Path) -> Path:
    """Write one attempt's files into a new folder within `parent`, and return that folder."""
    folder = new_folder(parent)
    logger.info("Saving the evidence in %s", folder)
    write_files(files, folder)
    return folder


def _laid_out_like(output: Value, expected: Value) -> Value:
    """Reorder `output` as `expected` is, since a .bin file is read in the expected order."""
    whole = len(output.data) == output.spec.nbytes
    return output.stored_as(expected.spec.dim_order) if whole else output
