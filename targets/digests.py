"""Hashes of files that many results name."""

import functools
import hashlib
from pathlib import Path


def file_sha256(path: Path) -> str:
    """Reads the file again only if it has changed. A file that cannot be read has no hash."""
    try:
        status = path.stat()
        return _sha256(path, status.st_size, status.st_mtime_ns)
    except OSError:
        return ""


@functools.cache
def _sha256(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
