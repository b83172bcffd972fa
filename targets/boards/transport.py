"""What it takes to reach a board: a shell, and files each way."""

import re
import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fvp.process import Finished
from harness.core.limits import output_limit, size_text
from harness.targets.boards.faults import BoardFault, last_lines
from harness.targets.boards.keeper import Command, LockKeeper
from harness.targets.boards.settings import BoardSettings, PoolTable

_SLOWEST_BYTES_PER_SECOND = 100_000
_BRIEF_SECONDS = 30.0


@dataclass(frozen=True)
class Answer:
    """The exit status and the output of a shell line that ran to its end."""

    status: int
    output: str


class Transport(ABC):
    """A way to reach one board. Its methods run commands through a keeper, and raise BoardFault."""

    # The program that it needs, and how to get it.
    program: str
    remedy: str

    def __init__(self, board: BoardSettings, pool: PoolTable) -> None:
        self._board = board
        self._pool = pool
        # The deadline of a command that does next to nothing.
        self.brief = min(pool.patience, _BRIEF_SECONDS)

    @classmethod
    def missing(cls) -> str | None:
        """Return how to install the transport's program, or None if it is installed."""
        return None if shutil.which(cls.program) else f"{cls.program} is not on PATH. {cls.remedy}"

    @property
    @abstractmethod
    def key(self) -> str:
        """Return the board's lock key, which is the same however a lab file names the board."""

    @abstractmethod
    def shell_words(self, line: str) -> list[str]:
        """Return the command that has the board's sh run `line`."""

    @abstractmethod
    def upload(self, keeper: LockKeeper, files: Mapping[str, bytes], folder: str) -> None:
        """Copy `files`, given by name, into a `folder` that exists on the board."""

    @abstractmethod
    def download(self, keeper: LockKeeper, folder: str, size: int) -> dict[str, bytes]:
        """Return the files in `folder`, by their paths in it. About `size` bytes are expected."""

    def connect(self, keeper: LockKeeper) -> None:  # noqa: B027 - most have nothing to do
        """Make the board reachable, before the first command of each attempt."""

    def explain(self, keeper: LockKeeper, fault: BoardFault) -> BoardFault:
        """Return the best account of why the board does not answer, given the `fault` seen."""
        return fault

    def shell(self, keeper: LockKeeper, line: str, doing: str, deadline: float) -> Answer:
        """Run `line` on the board within `deadline` seconds. `doing` names the step in messages.

        Transports can lose an exit status, so the board prints the line's own.
        """
        mark = secrets.token_hex(6)
        words = self.shell_words(f'({line}) 2>&1; status=$?; echo; echo "{mark}=$status."')
        finished = keeper.run(Command(words, deadline))
        if found := re.search(rf"^{mark}=(\d+)\.", finished.output, re.MULTILINE):
            return Answer(int(found[1]), finished.output[: found.start()])
        raise _fault(doing, finished, deadline)

    def _transfer(
        self,
        keeper: LockKeeper,
        words: list[str],
        doing: str,
        size: int,
        stdin: Path | None = None,
        stdout: Path | None = None,
    ) -> None:
        deadline = self._pool.patience + size / _SLOWEST_BYTES_PER_SECOND
        finished = keeper.run(Command(words, deadline, stdin, stdout))
        if finished.status != 0:
            raise _fault(doing, finished, deadline)


def _fault(doing: str, finished: Finished, deadline: float) -> BoardFault:
    status, output = finished.status, finished.output
    if finished.printed_too_much:
        return BoardFault("hung", f"it printed without end while {doing}", output)
    if status is None:
        return BoardFault("hung", f"no answer within {deadline:.3g} s while {doing}", output)
    said = last_lines(output) or f"status {status}"
    return BoardFault("dropped", f"it failed while {doing}: {said}", output)


def new_folder(keeper: LockKeeper) -> Path:
    """Make a local folder that `keeper` removes when it ends."""
    return Path(tempfile.mkdtemp(dir=keeper.scratch))


def staged(keeper: LockKeeper, files: Mapping[str, bytes]) -> list[str]:
    """Write `files` to a new local folder, and return their paths."""
    folder = new_folder(keeper)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [str(folder / name) for name in files]


def require_plausible(size: int, expected_size: int) -> None:
    """Raise BoardFault for a download that is far larger than the outputs should be."""
    limit = output_limit(expected_size)
    if size > limit.size:
        text = f"it sent {size:,} bytes, over the limit of {size_text(limit.size)} for {limit.kind}"
        raise BoardFault("broken", f"{text}. Check the program's outputs with --device host")


def files_in(folder: Path, expected_size: int) -> dict[str, bytes]:
    """Read a downloaded folder. Links are left out: they would lead to this machine's files."""
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    require_plausible(sum(path.stat().st_size for path in paths), expected_size)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
