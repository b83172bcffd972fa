"""Records which files a process reads and writes, so that the watch knows what to wait for.

Each record is appended to a file at once, so it survives a crash, and forked children add theirs.
xdist's workers are sent this module's source, so it imports only the standard library.
"""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from io import FileIO
from typing import Any

# A file's size and the times of its last changes.
Stamp = tuple[int, int, int]
ABSENT: Stamp = (0, 0, 0)
_READ, _LISTED, _WROTE = "read", "listed", "wrote"
_FILE_EVENTS = (
    *("open", "import", "os.listdir", "os.scandir"),
    *("os.rename", "os.remove", "os.mkdir", "shutil.rmtree"),
)
# The functions in which Python and pytest open bytecode. Both compile the source if that fails.
_BYTECODE_READERS = ("get_data", "_read_pyc")


def stamp_of(path: str) -> Stamp:
    """Return the stamp of the file at `path`, or ABSENT."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    # uv links each new environment to the same files, which moves the time of their status.
    changed_ns = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
    return status.st_size, status.st_mtime_ns, changed_ns


def listen(events: Iterable[str], handle: Callable[[str, tuple[Any, ...]], None]) -> None:
    """Call `handle` with each of Python's audit `events` and its arguments, from now on."""
    wanted = frozenset(events)

    # Even `id` raises an event, and Python calls a plain function far faster than a method.
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in wanted:
            handle(event, arguments)

    sys.addaudithook(hook)


class JournalWriter:
    """Appends this process's use of files to the journal at `path`, from now on."""

    def __init__(self, path: str) -> None:
        self.switch_to(path)
        listen(_FILE_EVENTS, self._on_event)

    def switch_to(self, path: str) -> None:
        """Write all further records to the journal at `path`."""
        self.path = path
        self._seen = {(_WROTE, path)}

    def add_files(self, paths: Iterable[str]) -> None:
        """Record as read some files that Python was not seen to open."""
        for path in paths:
            self._record(_READ, path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            self._on_open(os.fsdecode(arguments[0]), arguments[2])
        elif event in ("os.listdir", "os.scandir"):
            self._record(_LISTED, arguments[0] or ".")
        elif event == "os.rename":
            self._record(_WROTE, arguments[0])
            self._record(_WROTE, arguments[1])
        elif event in ("os.remove", "shutil.rmtree", "os.mkdir"):
            is_relative_to_descriptor = arguments[-1] not in (None, -1)
            has_no_effect = event == "os.mkdir" and os.path.exists(arguments[0])
            if not is_relative_to_descriptor and not has_no_effect:
                self._record(_WROTE, arguments[0])
        elif event == "import" and arguments[1]:
            # Only an extension module comes with its file's name.
            self._record(_READ, arguments[1])

    def _on_open(self, path: str, flags: int) -> None:
        folder, name = os.path.split(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            # A temporary file without a name is opened through its folder.
            if not os.path.isdir(path):
                self._record(_WROTE, path)
        elif os.path.basename(folder) != "__pycache__":
            self._record(_READ, path)
        elif sys._getframe(3).f_code.co_name in _BYTECODE_READERS:
            source = os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py")
            self._record(_READ, source)
            # Python compares whole seconds, and so misses the second of two quick saves.
            if stamp_of(path)[1] < stamp_of(source)[1]:
                raise FileNotFoundError(path)

    def _record(self, kind: str, path: Any) -> None:
        if isinstance(path, int):
            return
        # An error here would be raised by the call that is being recorded.
        with contextlib.suppress(OSError):
            path = os.path.abspath(os.fsdecode(path))
            if (kind, path) in self._seen:
                return
            self._seen.add((kind, path))
            if kind != _READ or os.path.isfile(path) or not os.path.exists(path):
                line = json.dumps([kind, path, stamp_of(path)])
                # Opened each time, since a test may close or reuse any descriptor.
                with FileIO(self.path, "a") as journal:
                    journal.write(f"{line}\n".encode())


class Journal:
    """What the processes that write the journal at `path` have done, as of the last `update`.

    Attributes:
        read: Each file that they read or tried to read, with its stamp at the first attempt.
        listed: The folders that they listed.
        written: The files and folders that they made, changed or removed.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.read: dict[str, Stamp] = {}
        self.listed: set[str] = set()
        self.written: set[str] = set()
        self._offset = 0
        open(path, "wb").close()

    def update(self) -> None:
        """Take in the records that have been added since the last call."""
        with open(self.path, "rb") as journal:
            journal.seek(self._offset)
            lines = [line for line in journal if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        for kind, path, stamp in map(json.loads, lines):
            if kind == _READ:
                self.read.setdefault(path, tuple(stamp))
            else:
                (self.listed if kind == _LISTED else self.written).add(path)

    def wrote(self, path: str) -> bool:
        """Say whether they wrote `path`, or made or removed a folder that holds it."""
        while path and path not in self.written:
            path = path.rpartition("/")[0]
        return bool(path)
