"""A digest of the toolchain's files, so that an edit to any one of them counts."""

import base64
import contextlib
import csv
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.core.cache import Store
from harness.core.installed import OURS, in_site_packages

_NEVER_LOADED = ("__pycache__", ".pyc", ".h", ".hpp", ".c", ".cc", ".cpp", ".md")
# Their native code takes seconds to read, and shows in the eager outputs that a key holds.
_PYTHON_ONLY = ("torch",)
_IMPORTED_AT = time.time()
_READS_ENVIRONMENT = re.compile(rb"\benviron\b[.\[]|\bgetenv\b|in os\.environ")
_VARIABLE_NAME = re.compile(rb"""["']([A-Z][A-Z0-9_]*)["']""")
# These differ from shell to shell, and say where things are rather than what to do.
_PLACES = {"PATH", "PYTHONPATH", "PWD", "HOME", "TMPDIR", "PYTEST_CURRENT_TEST"}
# The releases on which the shortcut has been shown to change no program.
_RELEASES = ("1.5.1", "1.6.0")

# A path, with its size and the times of its last changes.
Stamp = tuple[str, int, int, int]


class Contents(NamedTuple):
    """A digest of a package's files, and the environment variables that they may read."""

    digest: str
    variables: tuple[str, ...]


class Package:
    """An importable package's files, as they were when `package(name)` first asked for them.

    Each file gets a stamp of its size and times. Stamps are quick to take, so they show an edit,
    and serve as the key under which the slower digest of the contents is cached.
    """

    def __init__(self, name: str) -> None:
        self._suffix = ".py" if name in _PYTHON_ONLY else ""
        self._finds_variables = name.partition(".")[0] not in (*_PYTHON_ONLY, *OURS)
        # A case's module is in its own key, so an edit to one suite need not empty the cache.
        self._leaves_out = "suites" if name == "harness" else None
        self.roots = _roots(name)
        self._stamps = {root: self._stamp(root) for root in self.roots}

    def contents(self, store: Store | None) -> Contents | None:
        """Return the files' digest, which is cached in `store` if there is one.

        Return None if a file is younger than this process, which may have loaded its older text.
        """
        return self._contents(store) if self._predates_process else None

    def paths(self) -> list[str]:
        """Return the paths of the files."""
        return [stamp[0] for stamps in self._stamps.values() for stamp in stamps[1:]]

    def is_as_installed(self, wheel: importlib.metadata.Distribution) -> bool:
        """Return whether the Python files are exactly those that `wheel` installed."""
        rows = csv.reader((wheel.read_text("RECORD") or "").splitlines())
        recorded = {str(wheel.locate_file(row[0])): row[1] for row in rows if len(row) > 1}
        sources = [path for path in self.paths() if path.endswith(".py")]
        return self._predates_process and all(recorded.get(p) == _record_hash(p) for p in sources)

    def unchanged(self) -> bool:
        """Return whether no file has since been edited in place, or replaced by an installer."""
        return all(
            _stamp_of(root) == stamps[0] if in_site_packages(root) else self._stamp(root) == stamps
            for root, stamps in self._stamps.items()
        )

    @functools.cached_property
    def _predates_process(self) -> bool:
        changes = (stamp[3] for stamps in self._stamps.values() for stamp in stamps)
        return max(changes, default=0) < _process_start() * 1e9

    @functools.cache  # noqa: B019 - a Package lives as long as the process
    def _contents(self, store: Store | None) -> Contents:
        # Reading every file takes a second, so the answer is kept for as long as the stamps hold.
        key = hashlib.sha256(ascii(["contents", self._stamps]).encode()).hexdigest()
        if store and (kept := store.read(key)):
            digest, *names = kept.decode().split()
            return Contents(digest, tuple(names))
        hashed, variables = hashlib.sha256(), set[str]()
        for root, stamps in self._stamps.items():
            for path, *_ in stamps[1:]:
                hashed.update(os.fsencode(path.removeprefix(root)))
                with contextlib.suppress(OSError):
                    data = Path(path).read_bytes()
                    hashed.update(hashlib.sha256(data).digest())
                    is_source = path.endswith(".py") and "/test/" not in path.removeprefix(root)
                    if self._finds_variables and is_source and _READS_ENVIRONMENT.search(data):
                        variables.update(map(bytes.decode, _VARIABLE_NAME.findall(data)))
        contents = Contents(hashed.hexdigest(), tuple(sorted(variables - _PLACES)))
        if store:
            store.write(key, " ".join([contents.digest, *contents.variables]).encode())
        return contents

    def _stamp(self, root: str) -> list[Stamp]:
        files = _files(root, self._suffix, set()) if Path(root).is_dir() else [root]
        if self._leaves_out:
            files = [path for path in files if not path.startswith(f"{root}/{self._leaves_out}/")]
        return [_stamp_of(root) if in_site_packages(root) else _ABSENT, *map(_stamp_of, files)]


_ABSENT: Stamp = ("", 0, 0, 0)
package = functools.cache(Package)


@functools.cache
def is_released_wheel() -> bool:
    """Return whether ExecuTorch is a known release, and it and torchao are as published."""
    wheels = {name: importlib.metadata.distribution(name) for name in ("executorch", "torchao")}
    return wheels["executorch"].version in _RELEASES and all(
        wheel.read_text("direct_url.json") is None and package(name).is_as_installed(wheel)
        for name, wheel in wheels.items()
    )


def _record_hash(path: str) -> str:
    digest = hashlib.sha256(Path(path).read_bytes()).digest()
    return f"sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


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
    """Yield the files under `folder`, following links, of which an editable ExecuTorch is made."""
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
