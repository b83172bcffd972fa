"""Small things that several test files need."""

import os
import subprocess
import sys
import time
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ON_1_5 = version("executorch").startswith("1.5.")
BIN = Path(sys.executable).parent
_PYTEST = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]
# A pytest that a test starts outside the checkout leaves out the same slow plugins.
_WITHOUT_PLUGINS = " ".join(word for word in _PYTEST["addopts"] if word.startswith("-pno:"))


def shared_data(name):
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"../shared/data/{name} is not ours to ship, and is not beside this checkout")
    return folder


def run(*command, cwd=None, **environment):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=inherited
        | {"COLUMNS": "200", "PYTEST_ADDOPTS": _WITHOUT_PLUGINS}
        | {key: str(value) for key, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=900,
    )


def run_capped(*command, megabytes=600, cwd=None, **environment):
    """Like `run`, with a cap on the memory that each process may allocate.

    The cap leaves out mapped libraries. A command that imports torch needs about 1500 MB.
    """
    capped = ("sh", "-c", f'ulimit -d {megabytes * 1024} && exec "$@"', "sh", *command)
    # Each thread of a numerical library reserves memory of its own.
    threads = {"OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1}
    return run(*capped, cwd=cwd, **threads | environment)


def sparse_file(path, size):
    """Make `path` `size` bytes long with zeros that take no room on disk. Its start is kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(size)
    return path


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def ends_soon(pid):
    for _ in range(200):
        state = run("ps", "-o", "stat=", "-p", pid).stdout.strip()
        if not state or state.startswith("Z"):
            return True
        time.sleep(0.05)
    return False
