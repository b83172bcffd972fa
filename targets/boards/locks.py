"""One file for each board: a lock that ends with its holder, and the board's recent history."""

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from harness.core.stored import Record
from harness.targets.boards.faults import Busy
from harness.targets.boards.settings import PoolTable

# Not under the cache or TMPDIR: every user and every checkout on this host must agree on it.
_FOLDER = "/var/tmp/etconform-boards"
_MOST_BYTES = 1 << 16


class BoardHistory(Record):
    """The content of a board's lock file: who holds the board, and how it has failed lately."""

    format: Literal[1] = 1
    # Tells what this host has left on the board, or in labgrid, from what others have.
    id: str = Field(default_factory=lambda: secrets.token_hex(4), pattern="^[0-9a-f]{8}$")
    holder: str = ""
    # In a row.
    failures: int = 0
    first_cause: str = ""
    failed_job: str = ""
    failed_at: float = 0.0
    answered_at: float = 0.0

    def quarantine_left(self, pool: PoolTable) -> float:
        """Return the seconds for which the board stays out of `pool`."""
        if self.failures < pool.max_failures:
            return 0.0
        return max(0.0, pool.rest - abs(time.time() - self.failed_at))


class Lock:
    """A held lock on a board, through which its history is written."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.history = _read(descriptor)

    def note(self, **changes: Any) -> None:
        """Write `changes` to the fields of the board's history."""
        self.history = self.history.model_copy(update=changes)
        data = self.history.model_dump_json().encode()
        os.pwrite(self.descriptor, data, 0)
        os.ftruncate(self.descriptor, len(data))

    def note_success(self) -> None:
        """Forget the board's failures."""
        self.note(failures=0, first_cause="", failed_job="")

    def note_failure(self, cause: str, job: str = "") -> None:
        """Count a failure with this `cause`, unless the last one was for the same `job` digest.

        Otherwise one program that brings boards down could empty the pool.
        """
        before = self.history
        self.note(
            failures=before.failures + (not job or job != before.failed_job),
            first_cause=before.first_cause or cause[:2000],
            failed_job=job,
            failed_at=time.time(),
        )


@contextlib.contextmanager
def locked(key: str) -> Iterator[Lock]:
    """Hold the lock for `key`, or raise Busy. It ends with this process and its keeper."""
    descriptor = open_shared(key)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy("busy", f"in use by {_read(descriptor).holder or 'another run'}") from None
        lock = Lock(descriptor)
        lock.note(holder=f"process {os.getpid()}")
        yield lock
    finally:
        os.close(descriptor)


def history_of(key: str) -> BoardHistory:
    """Read the history of the board with this `key`, without taking its lock."""
    descriptor = open_shared(key)
    try:
        return _read(descriptor)
    finally:
        os.close(descriptor)


def open_shared(key: str) -> int:
    """Open the file for `key`, which all users of this host share. Raises OSError."""
    folder = Path(os.environ.get("ETCONFORM_LOCKS") or _FOLDER)
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", key)[:80]
    path = folder / f"{readable}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            # Linux refuses O_CREAT on another user's file in such a folder.
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        os.fchmod(descriptor, 0o666)
        return descriptor
    except OSError as error:
        remedy = "Name a folder that all users of the boards can write in ETCONFORM_LOCKS"
        raise OSError(f"cannot lock {path}: {error.strerror}. {remedy}") from None


def _read(descriptor: int) -> BoardHistory:
    try:
        return BoardHistory.model_validate_json(os.pread(descriptor, _MOST_BYTES, 0))
    except ValidationError:
        return BoardHistory()
