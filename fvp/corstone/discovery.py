"""Finds a simulator and its firmware, and asks the simulator what it is."""

import functools
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from fvp.corstone.boards import FIRMWARE_NAME, SHIM_MARK, Corstone
from fvp.corstone.log import startup_advice
from fvp.corstone.simulator import simulator_environment
from fvp.process import run_process

_VERSION_DEADLINE = 60.0
_FIRMWARE_SUBFOLDERS = ("", "Release", "examples/arm/executor_runner")


@dataclass(frozen=True)
class SimulatorVersion:
    """What a simulator answered to `--version`."""

    # The first line of `--version`, or what went wrong.
    text: str
    starts: bool
    is_shim: bool = False


def find_binary(board: Corstone) -> Path | None:
    """Find the simulator of `board` on PATH, or where ExecuTorch's setup.sh installs it."""
    if found := shutil.which(board.binary):
        return Path(found).absolute()
    root = _executorch_root()
    installed = f"examples/arm/*-scratch/FVP-corstone*/models/*/{board.binary}"
    return None if root is None else min(root.glob(installed), default=None)


def find_test_firmware(board: Corstone) -> Path | None:
    """Find the firmware that setup_testing.sh built for `board`, preferring more operators."""
    root = _executorch_root()
    if root is None:
        return None
    candidates = (
        board.firmware_folder(root, portable_ops=portable_ops) / subfolder / FIRMWARE_NAME
        for portable_ops in (True, False)
        for subfolder in _FIRMWARE_SUBFOLDERS
    )
    return next((path for path in candidates if path.is_file()), None)


def is_shim_file(path: Path) -> bool:
    """Return whether the file at `path` starts with the shim's mark."""
    with path.open("rb") as file:
        return SHIM_MARK.encode() in file.read(256)


@functools.cache
def identify(binary: Path) -> SimulatorVersion:
    """Ask the simulator `binary` for its version, once for each process."""
    try:
        finished = run_process(
            [binary, "--version"], _VERSION_DEADLINE, env=simulator_environment(binary)
        )
        if finished.status != 0 and is_shim_file(binary):
            # It names the Python and the module that wrote it, and either may have moved since.
            remedy = shlex.join(["etconform", "fvp-shim", str(binary.resolve().parent.parent)])
            text = f"the shim {binary} no longer starts. Write it again with `{remedy}`"
            return SimulatorVersion(
                f"{text}. {startup_advice(finished.output)}", False, is_shim=True
            )
    except OSError as error:
        return SimulatorVersion(f"{binary} cannot be started: {error.strerror}", starts=False)
    if finished.status != 0:
        return SimulatorVersion(
            f"`{binary} --version` fails. {startup_advice(finished.output)}", False
        )
    first_line = finished.output.strip().partition("\n")[0].strip()
    return SimulatorVersion(first_line, starts=True, is_shim=SHIM_MARK in finished.output)


def _executorch_root() -> Path | None:
    named = os.environ.get("EXECUTORCH_ROOT")
    return Path(named).expanduser().absolute() if named else None
