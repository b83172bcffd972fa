"""Picks the runner for a board, with the libraries that go with it."""

import functools
import hashlib
import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.core.verdicts import Failure
from harness.targets.boards.dialects import DIALECTS, Dialect
from harness.targets.boards.faults import BoardFault, Unfit
from harness.targets.runner import build, cross

_ELF_MACHINES = {40: "arm", 62: "x86_64", 183: "aarch64"}


@dataclass(frozen=True)
class BoardRunner:
    """A runner and its shared libraries, read into memory for uploading."""

    dialect: Dialect
    # The binary first, under its dialect's name.
    files: Mapping[str, bytes]
    # Of all the files, one after the other.
    sha256: str
    binary_sha256: str
    # None for a script.
    machine: str | None


def runner_for(named: Path | None, board_platform: str) -> BoardRunner:
    """Return the runner at `named`, or else the default one for `board_platform`.

    Raises Unfit if the platform has no runner, and BoardFault if a named one cannot be used.
    """
    if named is None and (variable := os.environ.get("ETCONFORM_BOARD_RUNNER")):
        named = Path(variable).expanduser().absolute()
    if named is not None:
        return _named(named)
    if (
        board_platform in cross.PLATFORMS
        and (built := cross.built_runner(board_platform)).is_file()
    ):
        return _named(built)
    if board_platform == f"{platform.machine()}-{sys.platform}":
        try:
            binary = build.runner_path()
            return _load(binary, *build.host_libraries(binary))
        except Failure as failure:
            raise Unfit("no runner", failure.message) from None
    remedy = "Build runtime/ for it, and name the result"
    if board_platform in cross.PLATFORMS:
        remedy = f"Run `etconform build-runner {board_platform}`, or name one"
    raise Unfit(
        "no runner",
        f"there is no runner for {board_platform}. {remedy} as `runner` in the lab file or in "
        "ETCONFORM_BOARD_RUNNER",
    )


def _named(path: Path) -> BoardRunner:
    """Load a binary, or the one in a folder, with the shared libraries beside it."""
    choices = [path / dialect.binary for dialect in DIALECTS] if path.is_dir() else [path]
    binary = next((file for file in choices if file.is_file()), None)
    if binary is None:
        text = f"there is no runner at {path}. Correct `runner` in the lab file, or build it"
        raise BoardFault("no runner", text)
    beside = sorted({*binary.parent.glob("*.so"), *binary.parent.glob("*.so.*")})
    return _load(binary, *(file for file in beside if file.is_file()))


def _load(*paths: Path) -> BoardRunner:
    try:
        return _read(paths, tuple((path.stat().st_size, path.stat().st_mtime_ns) for path in paths))
    except OSError as error:
        raise BoardFault("no runner", f"the runner cannot be read: {error}") from None


@functools.lru_cache(maxsize=4)
def _read(paths: tuple[Path, ...], versions: object) -> BoardRunner:
    binary, *libraries = paths
    data = binary.read_bytes()
    dialect = _dialect(binary, data)
    files = {dialect.binary: data} | {path.name: path.read_bytes() for path in libraries}
    is_elf = data.startswith(b"\x7fELF")
    return BoardRunner(
        dialect,
        files,
        hashlib.sha256(b"".join(files.values())).hexdigest(),
        hashlib.sha256(data).hexdigest(),
        _ELF_MACHINES.get(int.from_bytes(data[18:20], "little")) if is_elf else None,
    )


def _dialect(binary: Path, data: bytes) -> Dialect:
    """Tell which runner this is. Each holds its own name, so a renamed one is known too."""
    by_name = [dialect for dialect in DIALECTS if dialect.binary in binary.name]
    found = by_name or [dialect for dialect in DIALECTS if dialect.binary.encode() in data]
    if not found:
        names = " nor ".join(dialect.binary for dialect in DIALECTS)
        raise BoardFault("no runner", f"{binary} is neither {names}. Name one of those")
    return found[0]
