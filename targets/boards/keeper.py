"""Commands run through a keeper: a child process that undoes them when this process is gone."""

import contextlib
import dataclasses
import json
import logging
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fvp.process import Finished
from harness.core.limits import MAX_PRINTED_BYTES, MIB
from harness.core.logs import read_log

logger = logging.getLogger(__name__)

_SCRIPT = Path(__file__).with_name("keeper_process.py")
# More than for a log, since the record of a run, with a line for each output, has to fit in.
_MAX_OUTPUT_BYTES = 2 * MIB


@dataclass(frozen=True)
class Command:
    """A command for the keeper to run on this machine, with its deadline in seconds."""

    words: Sequence[str | Path]
    deadline: float
    stdin: Path | None = None
    # Without it, standard output joins standard error in the answer.
    stdout: Path | None = None
    # For a cleanup: a file on which each user holds a shared lock. Only the last user runs it.
    shared: int | None = None


class LockKeeper:
    """Runs commands in a child process, which cleans up even if this process is killed.

    The child runs each command that it is sent, and stores those that undo them. When its pipe
    closes, it runs the stored commands and removes the `scratch` folder. It inherits the file
    descriptors in `locks`, so nobody else gets the board until that is done.
    """

    def __init__(self, locks: Sequence[int] = ()) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="etconform-"))
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _SCRIPT, self.scratch, str(MAX_PRINTED_BYTES)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=locks,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, command: Command, undo: Command | None = None) -> Finished:
        """Run `command` now. `undo` runs at the end, unless the command plainly failed."""
        answer = self._ask(command, undo)
        if "error" in answer:
            return Finished(answer["status"], answer["error"])
        path = self.scratch / "log"
        with path.open("rb") as log:
            output = read_log(log, limit=_MAX_OUTPUT_BYTES).replace("\r\n", "\n")
        return Finished(answer["status"], output, path.stat().st_size > MAX_PRINTED_BYTES)

    def at_end(self, command: Command) -> None:
        """Store `command`, to run when the keeper closes or this process dies."""
        self._ask(None, command)

    def close(self) -> None:
        """Run the stored commands, each within its deadline, and wait for the child to end."""
        assert self._process.stdin and self._process.stdout
        # An empty line ends it too, since a child that was forked meanwhile holds the pipe open.
        with contextlib.suppress(OSError, ValueError), self._process.stdin as requests:
            requests.write(b"\n")
        self._process.stdout.close()
        self._process.wait()

    def _ask(self, now: Command | None, undo: Command | None) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        # A launcher's words may hold a secret, but they travel in a file and never come this way.
        for label, command in (("Running", now), ("Stored for the cleanup", undo)):
            if command is not None:
                logger.info("%s: %s", label, shlex.join(map(str, command.words)))
        request = json.dumps({"now": now, "undo": undo}, default=_plain)
        self._process.stdin.write(request.encode() + b"\n")
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line:
            raise OSError("the process that runs a board's commands has been killed")
        answer: dict[str, Any] = json.loads(line)
        return answer


def _plain(value: object) -> object:
    return dataclasses.asdict(value) if isinstance(value, Command) else str(value)
