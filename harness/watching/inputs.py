"""Decides which files a verdict depends on, and waits until one of them changes.

Stamps say what has changed. The system's notifications only say when to look, so it does not matter
how an editor saves, nor whether anything was listening at the time.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterable

import watchfiles

from harness.core.cache import cache_folder
from harness.core.installed import TOOLCHAIN, in_site_packages
from harness.watching.journal import Journal, Stamp, stamp_of

SOURCES = (".py", ".toml", ".ini", ".cfg")
# Native code reads weights without Python seeing it.
_COUNT_UNREAD = (*SOURCES, ".pt", ".pth", ".safetensors")
_OTHER_TOOLS = frozenset({"__pycache__", ".git", ".hypothesis", ".pytest_cache"})
_SYSTEM = ("/proc/", "/sys/", "/dev/fd/", "/dev/std")
_FOLDER: Stamp = (-1, 0, 0)
# A save is over once its files have been left alone for this long.
_QUIET_MS = 30


class Inputs:
    """The files that runs have read, and the sources in the folders that they have listed.

    Args:
        named: Files that count even if no run gets as far as opening them.
        own_folder: Where the watch keeps its own files, which never count.

    Attributes:
        stamps: The stamp of each input at the latest look.
    """

    def __init__(self, named: Iterable[str], own_folder: str) -> None:
        self._files = set(map(os.path.abspath, named))
        self._folders = {os.getcwd()}
        self._ignored = (*_SYSTEM, f"{cache_folder()}/", f"{own_folder}/")
        self._had_doubtful_changes = False
        self.stamps = self._scan()

    def add_run(self, run: Journal, server: Journal, started_ns: int) -> set[str]:
        """Add what a run and its server used, and return the inputs that were saved meanwhile."""
        before, known_folders = self.stamps, set(self._folders)
        for journal in (server, run):
            journal.update()
            self._files.update(self._new_inputs(journal, journal.read))
            self._folders.update(filter(_is_scanned, self._new_inputs(journal, journal.listed)))
        self.stamps = self._scan()
        read = server.read | run.read

        def has_changed(path: str, stamp: Stamp) -> bool:
            if path in read:
                return stamp != read[path]
            if path in before or os.path.dirname(path) in known_folders:
                return stamp != before.get(path)
            return stamp[2] >= started_ns

        changed = {path for path, stamp in self.stamps.items() if has_changed(path, stamp)}
        changed = {path for path in changed if not run.wrote(path) and not server.wrote(path)}
        saved = {path for path in changed if path in read and path.endswith(SOURCES)}
        # Native code or a test's subprocess may have written the rest, and would do so every time.
        repeats, self._had_doubtful_changes = self._had_doubtful_changes, changed != saved
        return saved if repeats else changed

    def look(self) -> set[str]:
        """Return the inputs that have changed, appeared or gone since the latest look."""
        before, self.stamps = self.stamps, self._scan()
        return {path for path, _ in before.items() ^ self.stamps.items()}

    def wait(self) -> set[str]:
        """Wait until some inputs have changed, and return them."""
        while True:
            # A folder may go before it is watched.
            with contextlib.suppress(FileNotFoundError):
                return self._wait()

    def _wait(self) -> set[str]:
        files = {*self.stamps, *map(os.path.realpath, filter(os.path.islink, self.stamps))}
        # Folders are watched, since a save by renaming replaces the file.
        folders = {*self._folders, *map(os.path.dirname, files)}
        names = set(map(os.path.basename, files))

        def may_count(_: watchfiles.Change, path: str) -> bool:
            is_known = os.path.basename(path) in names
            return is_known or path.endswith(_COUNT_UNREAD) or os.path.isdir(path)

        notifications = watchfiles.watch(
            *filter(os.path.isdir, folders),
            watch_filter=may_count,
            step=_QUIET_MS,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        with contextlib.closing(notifications):
            # The first look finds what was saved before the notifications began.
            is_due = True
            while True:
                if next(notifications):
                    is_due = True
                elif is_due:
                    if changed := self.look():
                        return changed
                    is_due = False

    def _new_inputs(self, journal: Journal, paths: Iterable[str]) -> list[str]:
        return [
            path
            for path in paths
            if path not in self._files
            and not f"{path}/".startswith(self._ignored)
            and _OTHER_TOOLS.isdisjoint(path.split("/"))
            and not journal.wrote(path)
        ]

    def _scan(self) -> dict[str, Stamp]:
        stamps = {path: stamp_of(path) for path in self._files}
        for folder in self._folders:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.path in stamps or entry.name.startswith((".", "__pycache__")):
                        continue
                    if entry.is_dir():
                        if not _holds_temporary_folders(folder):
                            stamps[entry.path] = _FOLDER
                    elif entry.name.endswith(_COUNT_UNREAD):
                        stamps[entry.path] = stamp_of(entry.path)
        return stamps


def _holds_temporary_folders(folder: str) -> bool:
    return folder == tempfile.gettempdir() or os.path.basename(folder).startswith("pytest-of-")


def _is_scanned(folder: str) -> bool:
    """Leave out the thousands of folders within installed packages, but for the toolchain's."""
    is_within_package = in_site_packages(os.path.dirname(folder))
    return not is_within_package or not set(TOOLCHAIN).isdisjoint(folder.split("/"))
