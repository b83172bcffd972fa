"""Keeps large data in temporary files, and pickles it without bringing it all into memory."""

import contextlib
import ctypes
import mmap
import pickle
import sys
import tempfile
from types import SimpleNamespace
from typing import IO, Any

from harness.core.limits import MIB

# Smaller data stays in memory, since each file takes a descriptor for as long as it is mapped.
LEAST_BYTES_IN_A_FILE = 8 * MIB
# Options of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def release_large_blocks_when_freed() -> None:
    """On Linux, have this process give a large tensor's memory back as soon as it is freed.

    glibc otherwise keeps blocks of up to 32 MiB in its heap, whose holes can double the peak.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, LEAST_BYTES_IN_A_FILE)
        # That also fixes this threshold, at a size where every temporary would be paged in anew.
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 * MIB)


def in_file(data: bytes | memoryview) -> bytes | memoryview:
    """Return a read-only view of a file that holds `data`, and that goes with the view.

    The system reads its pages as they are needed, and may drop them again. The file has no name,
    so not even a killed process leaves it behind. If `data` is small, or the disk is full, it is
    returned as bytes.
    """
    if isinstance(data, memoryview) and isinstance(data.obj, mmap.mmap):
        return data
    if len(data) >= LEAST_BYTES_IN_A_FILE:
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return bytes(data)


def pickled(value: object, pickler: Any = pickle.Pickler) -> list[bytes | memoryview]:
    """Pickle `value` with the class `pickler`, in parts that `unpickled` reads when joined.

    The large parts are programs and tensors themselves, uncopied.
    """
    views: list[memoryview] = []
    parts: list[bytes | memoryview] = []

    def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if is_apart := view.readonly and len(view) >= LEAST_BYTES_IN_A_FILE:
            views.append(view)
        return not is_apart

    def write(part: Any) -> None:
        parts.append(part.raw() if isinstance(part, pickle.PickleBuffer) else part)

    pickler(SimpleNamespace(write=write), 5, False, stays_in_the_pickle).dump(value)
    return [pickle.dumps([len(view) for view in views]), *views, *parts]


def unpickled(stream: IO[bytes]) -> Any:
    """Read what `pickled` made. Data that was in a file goes into a file again."""
    views = [in_file(stream.read(size)) for size in pickle.load(stream)]
    return pickle.load(stream, buffers=views)
