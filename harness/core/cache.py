"""Where things that can be made again are kept: private to one user, since they are run."""

import contextlib
import functools
import grp
import hashlib
import io
import logging
import os
import pwd
import re
import stat
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

import platformdirs

from harness.core.errors import UsageError

Parsed = TypeVar("Parsed")

_DEFAULT_MEGABYTES = "2000"
_DIGEST_BYTES = 10**6
_CHECKSUM_BYTES = 32
_PARTIAL = re.compile(r"[0-9a-f]{32}\.partial")

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Return the folder that ETCONFORM_CACHE names, or else the user's cache folder."""
    chosen = os.environ.get("ETCONFORM_CACHE")
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else platformdirs.user_cache_path("etconform")
    )


def trusted_folder(name: str) -> Path:
    """Return the cache's folder `name`, or a spare one if others could have written to it.

    Raises:
        UsageError: The spare folder is not private either.
    """
    folder = cache_folder() / name
    if _is_safe(folder) and all(map(_is_safe_path, folder.rglob("*"))):
        return folder
    try:
        return spare_folder() / name
    except OSError as error:
        raise UsageError(f"{error}. Name a private folder in ETCONFORM_CACHE") from None


def spare_folder() -> Path:
    """Return a temporary folder that all this user's processes share, and nobody else's.

    Raises:
        OSError: It cannot be made, or somebody else has made it.
    """
    folder = Path(tempfile.gettempdir(), f"etconform-runner-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private to this user")
    return folder


def _is_safe(folder: Path) -> bool:
    """Make one of the cache's folders if it is absent, and return whether it is safe to load."""
    for path in (folder.parent, folder):
        with contextlib.suppress(OSError):
            path.mkdir(mode=0o700, parents=True)
        if not _is_safe_path(path):
            return False
    return True


def _is_safe_path(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if _others_can_write(path.stat()):
            _warn_once(path)
            return False
    return True


def _others_can_write(status: os.stat_result) -> bool:
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_own_group(status.st_gid)


def _is_own_group(group_id: int) -> bool:
    """Return whether the group is this user's alone, as many systems arrange by default."""
    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return user.pw_uid != 0 and {group.gr_name, *group.gr_mem} == {user.pw_name}


@functools.cache
def _warn_once(path: Path) -> None:
    logger.warning(
        "etconform is not using its cache, since another user can write to %s. "
        "Make it yours alone, or name a private folder in ETCONFORM_CACHE",
        path,
    )


class Store:
    """Bytes by key, shared between one user's processes. Trouble with the disk is only a miss.

    Each entry starts with a checksum of its key and content. That shows damage, and tells our
    entries from any other file in the folder, which is never deleted.

    Args:
        folder: Where the entries lie.
        limit: The most bytes to keep. The entries that were used longest ago go first.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        # What may be written before the folder has to be measured again.
        self._room = 0

    def read(self, key: str) -> bytes | None:
        """Return what was written under `key`, or None if it is absent, damaged or not private."""
        return self.load(key, lambda file: file.read())

    def load(self, key: str, parse: Callable[[IO[bytes]], Parsed]) -> Parsed | None:
        """Return what `parse` reads from the entry `key` as a stream, or None as `read` does."""
        try:
            with (self._folder / key).open("rb") as file:
                if _others_can_write(os.fstat(file.fileno())) or not _is_whole(file, key):
                    return None
                file.seek(_CHECKSUM_BYTES)
                parsed = parse(file)
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / key)
        return parsed

    def write(self, key: str, *parts: bytes | memoryview) -> None:
        """Keep the joined `parts` under `key`. Only the owner may read the weights in them."""
        size = _CHECKSUM_BYTES + sum(map(len, parts))
        if size > self._limit:
            return
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        with contextlib.suppress(OSError):
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if size > self._room:
                    self._make_room(size)
                self._room -= size
                partial.touch(mode=0o600)
                with partial.open("wb") as file:
                    file.writelines([_checksum(key, *parts), *parts])
                partial.replace(self._folder / key)
            finally:
                partial.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Drop what was used longest ago. The margin leaves other processes room to write too."""
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.is_file(follow_symlinks=False):
                    files.append((Path(entry.path), entry.stat()))
        excess = sum(status.st_size for _, status in files) + size - self._limit * 3 // 4
        for path, status in sorted(files, key=lambda file: file[1].st_mtime_ns):
            is_readable_by_others = status.st_mode & 0o077
            if excess > 0 or is_readable_by_others:
                excess -= status.st_size
                with contextlib.suppress(OSError):
                    if _is_entry(path):
                        path.unlink()
        self._room = size + self._limit // 64


def _is_entry(path: Path) -> bool:
    if _PARTIAL.fullmatch(path.name):
        return True
    with path.open("rb") as file:
        return _is_whole(file, path.name)


def _is_whole(file: io.BufferedReader, key: str) -> bool:
    checksum = file.read(_CHECKSUM_BYTES)
    return checksum == hashlib.file_digest(file, lambda: hashlib.sha256(os.fsencode(key))).digest()


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    """Hash an entry with its key, so that an entry under another's name counts as damaged."""
    hashed = hashlib.sha256(key.encode())
    for part in parts:
        hashed.update(part)
    return hashed.digest()


_shared_store = functools.cache(Store)


def lowering_store() -> Store | None:
    """Return the lowering cache's store, or None if its cap is 0 or others can write to it.

    Raises:
        UsageError: ETCONFORM_CACHE_MB is not a number.
    """
    megabytes = os.environ.get("ETCONFORM_CACHE_MB") or _DEFAULT_MEGABYTES
    if not megabytes.strip().isdecimal():
        raise UsageError(
            f"ETCONFORM_CACHE_MB is '{megabytes}'. Give a whole number of megabytes, such as 500"
        )
    folder, limit = cache_folder() / "lowering", int(megabytes) * 10**6
    return _shared_store(folder, limit) if limit and _is_safe(folder) else None


def digest_store() -> Store | None:
    """Return the store for the digests of packages' files, or None if others can write to it."""
    folder = cache_folder() / "digests"
    return _shared_store(folder, _DIGEST_BYTES) if _is_safe(folder) else None
