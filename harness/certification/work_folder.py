"""The folder in which `certify` runs its cases, and which of the files there are ours."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from harness.core.errors import UsageError
from harness.judging.bundle_files import MANIFEST, PROGRAM
from harness.reports import REPORT_FILES
from harness.reports.run_file import JOURNAL_FILE, RUN_FILE, read_run
from harness.reports.run_ownership import LOCK_FILE
from harness.results.evidence import CASES_FOLDER, LOG, OUTPUTS
from harness.results.results_file import RESULTS_FILE

_RUN_FILES = (RUN_FILE, JOURNAL_FILE, RESULTS_FILE, *REPORT_FILES, LOCK_FILE)
_ATTEMPT_FILE = re.compile(
    rf"(?P<attempt>{CASES_FOLDER}/[^/]+/\d+)/"
    rf"({'|'.join(map(re.escape, (LOG, MANIFEST, PROGRAM)))}"
    rf"|(inputs|expected|{OUTPUTS}|references/\w+)/\d+/\d+\.bin)"
)


def require_usable(work: Path, *, resume: bool) -> None:
    """Raise UsageError unless `work` is absent, or holds a run that is to be resumed."""
    if not os.path.lexists(work):
        return
    if work.is_symlink() or not work.is_dir() or (any(work.iterdir()) and not read_run(work)):
        raise UsageError(
            f"{work} is in the way, and is no run of `certify`. Move it, or name another --out"
        )
    if not resume:
        raise UsageError(f"{work} is left from an earlier run. Add --resume, or delete it")


def attempt_files(work: Path) -> dict[str, str]:
    """Map each file that an attempt wrote to that attempt's folder. Both are relative to `work`.

    Links are neither listed nor followed, and a file under any other name is someone else's.
    """
    found = {}
    for folder, _, names in os.walk(work):
        for path in (Path(folder, name) for name in names):
            parts = _ATTEMPT_FILE.fullmatch(path.relative_to(work).as_posix())
            if parts and path.is_file() and not path.is_symlink():
                found[parts[0]] = parts["attempt"]
    return dict(sorted(found.items()))


def remove(work: Path) -> None:
    """Delete the run's own files in `work`, and the folders that this leaves empty."""
    for name in [*attempt_files(work), *_RUN_FILES]:
        if not (work / name).is_symlink():
            (work / name).unlink(missing_ok=True)
        # rmdir refuses a folder that still holds something.
        with contextlib.suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (work / parent).rmdir()
    with contextlib.suppress(OSError):
        work.rmdir()


def keep(work: Path, package: Path) -> Path:
    """Move `work` to a new folder beside `package` that only its owner can read, and return it."""
    kept = Path(tempfile.mkdtemp(prefix=f"{package.name}.logs-", dir=package.parent))
    work.chmod(0o700)
    return work.replace(kept)
