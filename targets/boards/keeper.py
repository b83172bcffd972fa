"""Commands run through a keeper: a child process that undoes them when this process is gone."""

import contextlib
import dataclasses
import json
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

_SCRIPT = Path(__file__).with_name("keeper_process.py")
# More than for a log, since the record of a run, with a line for each output, has to fit in.
_MAX_OUTPUT_BYTES = 2 * MIB


@dataclass(frozen=True)
class Command:
    words: Sequence[str | Path]
    deadline: float
    stdin: Path | None = None
    # Without it, standard output joins standard error in the answer.
    stdout: Path | None = None
    # Of an undoing command: a file on which each user holds a shared lock. The last one runs it.
    shared: int | None = None


class LockKeeper:
    """It holds the `locks` too, so that nobody gets in before it has tidied up."""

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
        self._ask(None, command)

    def close(self) -> None:
        """Returns once all is undone. Each of those commands has its deadline."""
        assert self._process.stdin and self._process.stdout
        # Said aloud too, since a child that was forked meanwhile holds the pipe open.
        with contextlib.suppress(OSError, ValueError), self._process.stdin as requests:
            requests.write(b"\n")
        self._process.stdout.close()
        self._process.wait()

    def _ask(self, now: Command | None, undo: Command | None) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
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
