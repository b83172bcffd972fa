"""Runs a command to its end or its deadline, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# As in harness/core/limits.py, which this package does not import.
MAX_LOG_BYTES = 256 * 2**10
MAX_PRINTED_BYTES = 256 * 2**20
# The tail may start within a line. It follows on this one, so as not to be taken for a whole line.
_GAP = "\n[The middle of this log is left out.] ..."
_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class Finished:
    """How a command ended, and what it printed."""

    # None if it was stopped; negative for a signal.
    status: int | None
    # Standard output and standard error together. Of a long log, the head and the tail.
    output: str
    # Whether it printed more than MAX_PRINTED_BYTES, which stops it as the deadline does.
    printed_too_much: bool = False


def run_process(
    command: Sequence[str | Path],
    deadline: float,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    excerpt: Callable[[IO[bytes]], str] = lambda log: "",
) -> Finished:
    """Run `command` for up to `deadline` seconds.

    Where the output is too long to keep, `excerpt` reads it all and returns the lines that must not
    be lost. They stand between its head and its tail.
    """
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
            status = _wait(process, deadline, output)
        finally:
            kill_group(process)
        too_much = _size(output) > MAX_PRINTED_BYTES
        return Finished(None if too_much else status, read_output(output, excerpt), too_much)


def read_output(output: IO[bytes], excerpt: Callable[[IO[bytes]], str]) -> str:
    """Return the text in the file `output`: of a long one, its head, its `excerpt` and its tail."""
    size, half = _size(output), MAX_LOG_BYTES // 2
    if size <= MAX_LOG_BYTES:
        return _text(output, 0, size)
    output.seek(0)
    kept = "" if size > MAX_PRINTED_BYTES else excerpt(output)
    return _text(output, 0, half) + (kept and f"\n{kept}") + _GAP + _text(output, size - half, half)


def _wait(process: subprocess.Popen[bytes], deadline: float, output: IO[bytes]) -> int | None:
    expiry = time.monotonic() + deadline
    while (left := expiry - time.monotonic()) > 0 and _size(output) <= MAX_PRINTED_BYTES:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(min(left, _CHECK_SECONDS))
    return None


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _text(file: IO[bytes], start: int, size: int) -> str:
    return os.pread(file.fileno(), size, start).decode(errors="replace")


def kill_group(process: subprocess.Popen[bytes]) -> int:
    """Kill `process`, which leads its own group, with all its children. Return its status."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()
