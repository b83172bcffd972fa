"""A digest of the toolchain's files, so that an edit to any one of them counts."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness.cache import Store
from harness.installed import in_site_packages

_NEVER_LOADED = ("__pycache__", ".pyc", ".h", ".hpp", ".c", ".cc", ".cpp", ".md")
# Their native code takes seconds to read, and shows in the eager outputs that a key holds.
_PYTHON_ONLY = ("torch",)
_IMPORTED_AT = time.time()

# A path, with its size and the times of its last changes.
Stamp = tuple[str, int, int, int]


class Package:
    """As it was when first asked for. `package` keeps one for each name."""

    def __init__(self, name: str) -> None:
        self._suffix = ".py" if name in _PYTHON_ONLY else ""
        self._roots = _roots(name)
        self._stamps = {root: self._stamp(root) for root in self._roots}

    def digest(self, store: Store) -> str | None:
        """None if a file is younger than this process, which may have loaded its older text."""
        return self._digest(store) if self._predates_process else None

    def unchanged(self) -> bool:
        """Looks again at what is edited in place, and for what an installer has replaced."""
        return all(
            _stamp_of(root) == stamps[0] if in_site_packages(root) else self._stamp(root) == stamps
            for root, stamps in self._stamps.items()
        )

    @functools.cached_property
    def _predates_process(self) -> bool:
        changes = (stamp[3] for stamps in self._stamps.values() for stamp in stamps)
        return max(changes, default=0) < _process_start() * 1e9

    @functools.cache  # noqa: B019 - a Package lives as long as the process
    def _digest(self, store: Store) -> str:
        # Reading every file takes a second, so the answer is kept for as long as the stamps hold.
        key = hashlib.sha256(ascii(self._stamps).encode()).hexdigest()
        if kept := store.read(key):
            return kept.decode()
        hashed = hashlib.sha256()
        for root, stamps in self._stamps.items():
            for path, *_ in stamps[1:]:
                hashed.update(os.fsencode(path.removeprefix(root)))
                with contextlib.suppress(OSError), Path(path).open("rb") as file:
                    hashed.update(hashlib.file_digest(file, "sha256").digest())
        store.write(key, hashed.hexdigest().encode())
        return hashed.hexdigest()

    def _stamp(self, root: str) -> list[Stamp]:
        files = _files(root, self._suffix, set()) if Path(root).is_dir() else [root]
        return [_stamp_of(root) if in_site_packages(root) else _ABSENT, *map(_stamp_of, files)]


_ABSENT: Stamp = ("", 0, 0, 0)
package = functools.cache(Package)


def _roots(name: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    return list(spec.submodule_search_locations or [spec.origin or ""])


def _stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of thousands of files is slow
    except OSError:
        return _ABSENT
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _files(folder: str, suffix: str, seen: set[str]) -> Iterator[str]:
    """Follows links, of which an editable ExecuTorch is made."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name.endswith(_NEVER_LOADED):
            continue
        if not entry.is_dir():
            if entry.name.endswith(suffix):
                yield entry.path
        elif not entry.is_symlink():
            yield from _files(entry.path, suffix, seen)
        elif (real := os.path.realpath(entry.path)) not in seen:
            seen.add(real)
            yield from _files(entry.path, suffix, seen)


def _process_start() -> float:
    if sys.platform != "linux":
        return _IMPORTED_AT
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return min(_IMPORTED_AT, time.time() - age)
