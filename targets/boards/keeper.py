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

_SCRIPT = Path(__file__).with_name("keeper_process.py")


@dataclass(frozen=True)
class Command:
    words: Sequence[str | Path]
    deadline: float
    stdin: Path | None = None
    # Without it, standard output joins standard error in the answer.
    stdout: Path | None = None
    # Of an undoing command: a file on which each user holds a shared lock. The last one runs it.
    shared: int | None = None


class Keeper:
    """It holds the `locks` too, so that nobody gets in before it has tidied up."""

    def __init__(self, locks: Sequence[int] = ()) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="etconform-"))
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _SCRIPT, self.scratch],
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
        """`undo` runs at the end, unless the command plainly failed."""
        answer = self._ask(command, undo)
        return Finished(answer["status"], answer["output"].replace("\r\n", "\n"))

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
