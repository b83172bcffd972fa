"""Opens a user's .pte, .bpte and .ptd files, and says what is wrong with a bad one."""

import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from harness.core.errors import UsageError
from harness.core.limits import PROGRAM, read_limited
from harness.programs import bpte, ptd, pte
from harness.programs.bpte import BundledCase
from harness.programs.flatbuffer import Bytes, CutShortError, FormatError, NewerFormatError
from harness.programs.program import Program
from harness.programs.ptd import NamedEntry

Contents = TypeVar("Contents")

SUFFIXES = (".pte", ".bpte", ".ptd")
_KINDS = {
    pte.IDENTIFIER[:2].encode(): "a program",
    bpte.IDENTIFIER[:2].encode(): "a bundled program",
    ptd.IDENTIFIER[:2].encode(): "a data file",
}
# What is often taken for a program, by how it starts.
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive, as torch.save and torch.export.save write",
    b"version https://git-lfs": "a Git LFS pointer, whose file `git lfs pull` fetches",
    b"\x7fELF": "an executable",
    b"\x1f\x8b": "compressed with gzip",
}


@dataclass(frozen=True)
class DataFile:
    """A .ptd: its bytes, and its entries by name."""

    path: Path
    data: Bytes = field(repr=False)
    entries: Mapping[str, NamedEntry]


@dataclass(frozen=True)
class ProgramFile:
    """A user's program, with the files and the cases that came with it.

    Attributes:
        path: The .pte or the .bpte.
        data: The bytes of the .pte, which a .bpte holds inside itself.
        program: What they say.
        cases: Those of a .bpte, or None for a .pte.
        data_files: The .ptd files that were given.
    """

    path: Path
    data: Bytes = field(repr=False)
    program: Program
    cases: tuple[BundledCase, ...] | None = None
    data_files: tuple[DataFile, ...] = ()

    def data_problems(self) -> list[str]:
        """List the reasons why the data files do not supply what the program needs."""
        files = {str(file.path): file.entries for file in self.data_files}
        return list(ptd.data_problems(self.program, files))


def load_program(path: Path, data_paths: Sequence[Path] = ()) -> ProgramFile:
    """Open a .pte or a .bpte, whichever its contents show it to be, with its .ptd files.

    Raises:
        UsageError: A file is absent, of another kind, damaged, cut short or of a newer format.
    """
    data, cases = _map(path), None
    if _kind(data) == "a data file":
        raise UsageError(
            f"{path} is a data file, not a program. Name the .pte, and add --ptd {path}"
        )
    if _kind(data) == "a bundled program":
        bundled = _read(bpte.read_bundled_program, data, path, "a bundled program")
        data, cases = bundled.program, bundled.cases
    program = _read(pte.read_program, data, path, "a program")
    distinct = {data_path.resolve(): data_path for data_path in data_paths}.values()
    return ProgramFile(path, data, program, cases, tuple(map(load_data_file, distinct)))


def is_program_file(path: Path) -> bool:
    """Say whether `path` is one of ExecuTorch's files, by its suffix or else by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        return path.is_file() and _kind(_map(path)) is not None
    except (UsageError, OSError):
        return False


def load_data_file(path: Path) -> DataFile:
    """Open a .ptd. Raises UsageError as `load_program` does."""
    data = _map(path)
    return DataFile(path, data, _read(ptd.read_data_file, data, path, "a data file"))


def _map(path: Path) -> Bytes:
    """Map a file, so that its weights are read only if they are used."""
    path = path.expanduser()
    try:
        with path.open("rb") as file:
            if not path.is_file():
                return read_limited(path, PROGRAM)
            PROGRAM.check(size := path.stat().st_size, path)
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) if size else b""
    except FileNotFoundError:
        raise UsageError(f"There is no file {path}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _kind(data: Bytes) -> str | None:
    return _KINDS.get(bytes(data[4:6])) if bytes(data[6:8]).isdigit() else None


def _read(reader: Callable[[Bytes], Contents], data: Bytes, path: Path, kind: str) -> Contents:
    if (found := _kind(data)) != kind:
        start = bytes(data[:32])
        others = (what for magic, what in _OTHER_FILES.items() if start.startswith(magic))
        found = found or next(others, None if data else "empty")
        writer = "write_tensor_data_to_file" if kind == "a data file" else "write_to_file"
        raise UsageError(
            f"{path} is not {kind} of ExecuTorch's{f': it is {found}' if found else ''}. "
            f"Name the file that `to_executorch().{writer}` wrote"
        )
    try:
        return reader(data)
    except NewerFormatError as error:
        raise UsageError(
            f"{path} was written by a newer ExecuTorch: {error}. "
            "Upgrade etconform, or export it with the ExecuTorch that is installed here"
        ) from None
    except FormatError as error:
        state = "cut short or damaged" if isinstance(error, CutShortError) else "damaged"
        raise UsageError(f"{path} is {state}: {error}. Copy or export it again") from None
