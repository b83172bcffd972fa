"""The most that etconform reads of each kind of file. docs/formats.md lists the same figures.

Each limit is well above what real files hold, so that a wrong or damaged file is refused at once
and does not fill the memory first.
"""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import UsageError

KIB, MIB, GIB = 2**10, 2**20, 2**30


@dataclass(frozen=True)
class SizeLimit:
    """The largest size, in bytes, of one kind of file. `kind` names it in messages."""

    kind: str
    size: int

    def check(self, size: int, where: Path | str) -> None:
        """Raise UsageError if `size` bytes are too many. `where` names the file or its part."""
        if size > self.size:
            raise UsageError(
                f"{where} is over the size limit of {size_text(self.size)} for {self.kind}. "
                "Check that it is the right file, and that it is not damaged"
            )


LAB_FILE = SizeLimit("a lab file", MIB)
EXPECTATIONS = SizeLimit("a file of expectations", 4 * MIB)
# A model's or a case's .py file.
PYTHON_SOURCE = SizeLimit("a Python file", 16 * MIB)

RUN_FILE = SizeLimit("a run's run.json", 64 * MIB)
RESULT_LINE = SizeLimit("one result", 64 * MIB)
# results.jsonl and a run's journal, which are read a line at a time.
RESULTS_FILE = SizeLimit("a run's results", 16 * GIB)

BUNDLE_MANIFEST = SizeLimit("a bundle's bundle.json", 16 * MIB)
# A .pte, or a data file that goes with one.
PROGRAM = SizeLimit("a program", 32 * GIB)
# A .bin, or any one input or output.
TENSOR = SizeLimit("a tensor", 8 * GIB)
# A .npy, .npz or .pt, both as stored and as unpacked.
INPUT_FILE = SizeLimit("a file of inputs", 8 * GIB)
# A .pt2 or .pt, both as stored and as unpacked.
MODEL_FILE = SizeLimit("a model", 32 * GIB)

# Both as stored and as unpacked.
PACKAGE = SizeLimit("a certification package", GIB)
PACKAGE_MEMBER = SizeLimit("a file in a certification package", 64 * MIB)
PACKAGE_MANIFEST = SizeLimit("a certification package's manifest", 16 * MIB)
PACKAGE_ATTEMPT = SizeLimit("the files of one attempt", PACKAGE_MEMBER.size)
PACKAGE_DIRECTORY = SizeLimit("a certification package's list of files", 128 * MIB)
# The longest list has 5,000 cases. A result has about 100 values, or 1,000 with a map of errors.
MAX_PACKAGE_ATTEMPTS = 50_000
MAX_PACKAGE_RESULT_VALUES, MAX_PACKAGE_RESULTS_FILE_VALUES = 50_000, 5_000_000
# In a package's manifest.json, or in one of its bundle.json files.
MAX_PACKAGE_MANIFEST_VALUES = 200_000
# A statement, waivers, a signature or a list of allowed signers.
VENDOR_FILE = SizeLimit("a vendor's document", 4 * MIB)

# The files in a certification package, a .npz, a .pt or a .pt2.
MAX_ARCHIVE_MEMBERS = 500_000
# Levels of arrays and tables in JSON and TOML, parts of a dotted key, and containers in a .pt.
MAX_NESTING = 32
# Array elements and table entries in one file. Each takes far more memory than its text.
MAX_JSON_VALUES = 1_000_000
MAX_TOML_VALUES = 100_000
# ExecuTorch's kernels take 16 dimensions.
MAX_RANK = 32
# A longer log is not refused: its head and its tail are kept.
MAX_LOG_BYTES = 256 * KIB
# A child process that prints more is stopped, so that it cannot fill the disk.
MAX_PRINTED_BYTES = 256 * MIB


def output_limit(expected_bytes: int) -> SizeLimit:
    """Return the limit on a device's outputs. A wrong dtype or shape fits, and is judged."""
    return SizeLimit(
        f"outputs that should have {expected_bytes:,} bytes", 8 * expected_bytes + 16 * MIB
    )


def read_limited(path: Path, limit: SizeLimit) -> bytes:
    """Read a whole file, or a pipe, that is within `limit`.

    Raises:
        UsageError: It cannot be read, is over the limit, or does not fit in memory.
    """
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            limit.check(status.st_size, path)
            if stat.S_ISREG(status.st_mode):
                return file.read()
            data = bytearray()
            while chunk := file.read(MIB):
                data += chunk
                limit.check(len(data), path)
            return bytes(data)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except MemoryError:
        raise UsageError(
            f"{path} does not fit in memory. Check that it is the right file, or free some memory"
        ) from None


def size_text(size: int) -> str:
    """Write a number of bytes in the largest unit that divides it, as in `16 MiB`."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size and size % unit == 0:
            return f"{size // unit:,} {name}"
    return f"{size:,} bytes"
