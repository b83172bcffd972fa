"""Reads a zip file that nobody has vouched for. Nothing is ever unpacked to disk."""

import stat
import zipfile
import zlib
from collections import Counter
from pathlib import Path

from harness.errors import UsageError

MIB = 2**20
MOST_BYTES, MOST_BYTES_IN_A_FILE, MOST_FILES = 1024 * MIB, 64 * MIB, 500_000
# zipfile cannot limit how much the other methods unpack in one step.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class Archive:
    """Raises UsageError for one that is damaged, too large, or unsafe to unpack."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Name the zip file that `certify` wrote")
        self._require_within(path.stat().st_size, MOST_BYTES, "it")
        try:
            self._zip = zipfile.ZipFile(path)
        except (*_DAMAGE, OSError) as error:
            raise UsageError(f"{path} is damaged, or no zip file: {error}. Get it again") from None
        try:
            self._check_entries()
        except UsageError:
            self.close()
            raise
        files = [each for each in self._zip.infolist() if each.file_size or not each.is_dir()]
        self.sizes = {each.filename: each.file_size for each in files}
        self.repeated = [name for name, n in Counter(e.filename for e in files).items() if n > 1]

    def read(self, name: str) -> bytes:
        try:
            with self._zip.open(name) as file:
                # With a count, no more is unpacked than was declared.
                return file.read(self.sizes[name] + 1)
        except (*_DAMAGE, OSError) as error:
            raise UsageError(f"{self.path / name} is damaged: {error}. Get it again") from None

    def close(self) -> None:
        self._zip.close()

    def _check_entries(self) -> None:
        entries = self._zip.infolist()
        if len(entries) > MOST_FILES:
            raise UsageError(f"{self.path} is refused: it has more than {MOST_FILES:,} files")
        for entry in entries:
            if flaw := _flaw(entry):
                raise UsageError(f"{self.path} is refused: {entry.orig_filename!r} {flaw}")
            self._require_within(entry.file_size, MOST_BYTES_IN_A_FILE, repr(entry.filename))
        self._require_within(sum(each.file_size for each in entries), MOST_BYTES, "its content")

    def _require_within(self, size: int, limit: int, what: str) -> None:
        if size > limit:
            raise UsageError(
                f"{self.path} is refused: {what} is over the size limit of {limit // MIB} MiB"
            )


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
