"""Runs a command to its end or its deadline, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Finished:
    # None if the deadline ended it; negative for a signal.
    status: int | None
    # Standard output and standard error together.
    output: str


def run_process(
    command: Sequence[str | Path],
    deadline: float,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Finished:
    # A file, not a pipe: a grandchild that holds a pipe open would outlast the deadline.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
        try:
            status: int | None = process.wait(deadline)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            kill_group(process)
        output.seek(0)
        return Finished(status, output.read().decode(errors="replace"))


def kill_group(process: subprocess.Popen[bytes]) -> int:
    """Ends a process that leads its own group, with all its children. Returns its status."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()
