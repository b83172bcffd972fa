"""Reads a zip file that nobody has vouched for. Nothing is ever unpacked to disk."""

import contextlib
import io
import stat
import zipfile
import zlib
from collections import Counter
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.limits import (
    MAX_ARCHIVE_MEMBERS,
    PACKAGE,
    PACKAGE_DIRECTORY,
    PACKAGE_MEMBER,
    SizeLimit,
)

_DIRECTORY_ENTRY = b"PK\x01\x02"
# zipfile cannot limit how much the other methods unpack in one step.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class _ZipFileSource(io.FileIO):
    """Refuses a huge directory, of which ZipFile would make objects before they can be counted."""

    is_opening = True

    def read(self, size: int | None = -1, /) -> bytes:
        """Read as any file does. While it opens, ZipFile reads the directory in one call."""
        if not self.is_opening:
            return super().read(size)
        PACKAGE_DIRECTORY.check(size or 0, str(self.name))
        data = super().read(size)
        if data.count(_DIRECTORY_ENTRY) > MAX_ARCHIVE_MEMBERS:
            raise UsageError(
                f"{self.name} is over the limit of {MAX_ARCHIVE_MEMBERS:,} files. "
                "Name the zip file that `certify` wrote"
            )
        return data


class Archive:
    """An open zip file. Raises UsageError if it is damaged, too large or unsafe to unpack."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Name the zip file that `certify` wrote")
        PACKAGE.check(path.stat().st_size, path)
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(_ZipFileSource(path))
            try:
                self._zip = stack.enter_context(zipfile.ZipFile(source))
            except UsageError:
                raise
            except (*_DAMAGE, OSError) as error:
                message = f"{path} is damaged, or no zip file: {error}. Get it again"
                raise UsageError(message) from None
            source.is_opening = False
            self._check_entries()
            self._open = stack.pop_all()
        files = [entry for entry in self._zip.infolist() if entry.file_size or not entry.is_dir()]
        self.sizes = {entry.filename: entry.file_size for entry in files}
        self.repeated = [name for name, n in Counter(e.filename for e in files).items() if n > 1]

    def read(self, name: str, limit: SizeLimit = PACKAGE_MEMBER) -> bytes:
        """Return the content of the file `name`. Raises UsageError if damaged or over `limit`."""
        limit.check(self.sizes[name], self.path / name)
        try:
            with self._zip.open(name) as file:
                # With a count, no more is unpacked than was declared.
                return file.read(self.sizes[name] + 1)
        except (*_DAMAGE, OSError) as error:
            raise UsageError(f"{self.path / name} is damaged: {error}. Get it again") from None

    def close(self) -> None:
        """Close the zip file."""
        self._open.close()

    def _check_entries(self) -> None:
        entries = self._zip.infolist()
        for entry in entries:
            if flaw := _flaw(entry):
                raise UsageError(f"{self.path} is refused: {entry.orig_filename!r} {flaw}")
            PACKAGE_MEMBER.check(entry.file_size, f"{self.path}/{entry.filename}")
        PACKAGE.check(sum(entry.file_size for entry in entries), f"{self.path}, once unpacked,")


def _flaw(entry: zipfile.ZipInfo) -> str | None:
    name = entry.orig_filename
    parts = name.removesuffix("/").split("/")
    if {"", ".", ".."} & set(parts) or "\\" in name or ":" in name or not name.isprintable():
        return "is a path that could escape the package's folder"
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or a special file"
    if entry.compress_type not in _METHODS or entry.flag_bits & 1:
        return "is encrypted, or compressed by a method other than deflate"
    return None
