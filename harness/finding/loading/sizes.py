"""Refuses a model's or a data file that is over a limit, before it is loaded."""

import zipfile
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.limits import MAX_ARCHIVE_MEMBERS, MAX_RANK, MIB, SizeLimit, size_text

# Masks and zeros pack very well, so an archive may unpack to this much whatever its own size.
ALWAYS_UNPACKED = 256 * MIB
# Beyond that, how many times its own size. Images and weights pack to a tenth at best.
MAX_INFLATION = 100


def check_file(path: Path, limit: SizeLimit) -> None:
    """Raise UsageError if a file is over `limit`, as it is stored or, for a zip, as unpacked."""
    stored = path.stat().st_size
    limit.check(stored, path)
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if len(members) > MAX_ARCHIVE_MEMBERS:
        raise UsageError(
            f"{path} is over the limit of {MAX_ARCHIVE_MEMBERS:,} files in one archive. "
            "Check that it is the right file"
        )
    unpacked = sum(member.file_size for member in members)
    limit.check(unpacked, f"{path}, once unpacked,")
    if unpacked > max(ALWAYS_UNPACKED, MAX_INFLATION * stored):
        raise UsageError(
            f"{path} unpacks to {unpacked // MIB:,} MiB. The limit is {size_text(ALWAYS_UNPACKED)} "
            f"or {MAX_INFLATION} times its size. If it is the right file, save it uncompressed"
        )


def check_rank(rank: int, where: str) -> None:
    """Raise UsageError if a tensor has too many dimensions."""
    if rank > MAX_RANK:
        raise UsageError(
            f"{where} has {rank} dimensions, which is over the limit of {MAX_RANK}. Reshape it"
        )
