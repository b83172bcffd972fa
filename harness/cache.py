"""Where things that can be made again are kept."""

import contextlib
import functools
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

from harness.errors import UsageError

_DEFAULT_MEGABYTES = "2000"
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    chosen = os.environ.get("ETCONFORM_CACHE")
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else platformdirs.user_cache_path("etconform")
    )


class Store:
    """Bytes by key, shared between processes. Any trouble with the disk is only a miss."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        # What may be written before the folder has to be measured again.
        self._room = 0

    def read(self, key: str) -> bytes | None:
        try:
            stored = (self._folder / key).read_bytes()
        except OSError:
            return None
        data = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(key, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / key)
        return data

    def write(self, key: str, data: bytes) -> None:
        size = _CHECKSUM_BYTES + len(data)
        if size > self._limit:
            return
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        with contextlib.suppress(OSError):
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                if size > self._room:
                    self._make_room(size)
                self._room -= size
                partial.write_bytes(_checksum(key, data) + data)
                partial.replace(self._folder / key)
            finally:
                partial.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Drops what was used longest ago. The margin leaves other processes room to write too."""
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        excess = sum(file[1] for file in files) + size - self._limit * 3 // 4
        for _, freed, path in sorted(files):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= freed
        self._room = size + self._limit // 64


def _checksum(key: str, data: bytes) -> bytes:
    """Of the key too, so that an entry under another's name is a damaged one."""
    return hashlib.sha256(key.encode() + data).digest()


_shared_store = functools.cache(Store)


def lowering_store() -> Store:
    megabytes = os.environ.get("ETCONFORM_CACHE_MB") or _DEFAULT_MEGABYTES
    if not megabytes.strip().isdecimal():
        raise UsageError(
            f"ETCONFORM_CACHE_MB is '{megabytes}'. Give a whole number of megabytes, such as 500"
        )
    return _shared_store(cache_folder() / "lowering", int(megabytes) * 10**6)
