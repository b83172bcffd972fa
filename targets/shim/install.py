"""`etconform fvp-shim DIR`: writes the stand-in simulators and their placeholder firmware."""

import argparse
import shlex
import sys
from pathlib import Path

from fvp.corstone.boards import BOARDS, FIRMWARE_NAME, SHIM_MARK, Board
from fvp.corstone.discovery import is_shim_file
from harness.errors import UsageError
from harness.verdicts import Failure
from targets.runner.build import runner_path


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Offer the Ethos-U emulator under the FVP's command line"""
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")
    folder: Path = parser.parse_args(argv).folder.absolute()
    try:
        runner_path()
    except Failure as failure:
        raise UsageError(failure.message) from None
    install(folder)
    print("These are etconform's emulator, not Arm's FVPs. To use them:")
    print(f'  export PATH={shlex.quote(str(folder / "bin"))}:"$PATH"')
    print(f"  export EXECUTORCH_ROOT={shlex.quote(str(folder))}")
    return 0


def install(folder: Path) -> None:
    files: dict[Path, str] = {}
    for board in BOARDS.values():
        files[folder / "bin" / board.binary] = _launcher(board)
        for portable_ops in (False, True):
            firmware = board.firmware_folder(folder, portable_ops=portable_ops) / FIRMWARE_NAME
            files[firmware] = f"# A placeholder, written by {SHIM_MARK}. It is never executed.\n"
    for path in files:
        if path.exists() and not is_shim_file(path):
            raise UsageError(f"{path} exists and is not the shim's. Choose another folder")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        if path.parent.name == "bin":
            path.chmod(0o755)


def _launcher(board: Board) -> str:
    return (
        "#!/bin/sh\n"
        f"# Written by {SHIM_MARK}.\n"
        # The FVP's own libraries may be on these paths, and include another Python.
        "unset PYTHONHOME\n"
        f'exec {shlex.quote(sys.executable)} -P -m targets.shim {board.npu} "$@"\n'
    )
