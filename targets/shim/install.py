"""`etconform fvp-shim DIR`: writes the stand-in simulators and their placeholder firmware."""

import argparse
import shlex
import sys
from pathlib import Path

from fvp.corstone.boards import BOARDS, FIRMWARE_NAME, SHIM_MARK, Corstone
from harness.core.errors import UsageError
from harness.core.ownership import require_replaceable
from harness.core.verdicts import Failure
from harness.targets.runner.build import runner_path

_LAUNCHER_START = f"#!/bin/sh\n# Written by {SHIM_MARK}.\n"
_PLACEHOLDER = f"# A placeholder, written by {SHIM_MARK}. It is never executed.\n"


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Offer the Ethos-U emulator under the FVP's command line"""
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")
    folder: Path = parser.parse_args(argv).folder.absolute()
    files = _files(folder)
    require_replaceable(
        folder, (path.relative_to(folder) for path in files), _is_ours, "the shim's"
    )
    try:
        runner_path()
    except Failure as failure:
        raise UsageError(failure.message) from None
    from harness.core.stored import write_atomically  # It loads pydantic, which --help must not.

    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [content])
        if path.parent.name == "bin":
            path.chmod(0o755)
    print("These are etconform's emulator, not Arm's FVPs. To use them:")
    print(f'  export PATH={shlex.quote(str(folder / "bin"))}:"$PATH"')
    print(f"  export EXECUTORCH_ROOT={shlex.quote(str(folder))}")
    return 0


def _files(folder: Path) -> dict[Path, str]:
    files: dict[Path, str] = {}
    for board in BOARDS.values():
        files[folder / "bin" / board.binary] = _launcher(board)
        for portable_ops in (False, True):
            firmware = board.firmware_folder(folder, portable_ops=portable_ops) / FIRMWARE_NAME
            files[firmware] = _PLACEHOLDER
    return files


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(256).startswith((_LAUNCHER_START.encode(), _PLACEHOLDER.encode()))


def _launcher(board: Corstone) -> str:
    return (
        f"{_LAUNCHER_START}"
        # The FVP's own libraries may be on these paths, and include another Python.
        "unset PYTHONHOME\n"
        f'exec {shlex.quote(sys.executable)} -P -m harness.targets.shim {board.npu} "$@"\n'
    )
