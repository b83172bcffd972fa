"""Runs Arm's own U55 and U85 operator tests, unmodified, on the emulator through the FVP shim.

The tests ship in the ExecuTorch 1.5.1 wheel. A second call with the same folder goes on where
the first one stopped.
"""

import argparse
import contextlib
import importlib.metadata
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.arm_operators import records
from tests.arm_operators.summary import summarize

CHECKOUT = Path(__file__).resolve().parents[2]
TEST_DEADLINE_SECONDS = 900
SHIM_DEADLINE_SECONDS = 600


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.arm_operators", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sample", type=int, metavar="N", help="only N tests, always the same")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="shards may share DIR")
    parser.add_argument("--retry", action="store_true", help="run earlier failures again")
    parser.add_argument("--summary", action="store_true", help="only sum up what DIR holds")
    arguments = parser.parse_args()
    shard = re.fullmatch(r"(\d+)/(\d+)", arguments.shard)
    if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
        parser.error("--shard takes I/N, with I from 1 to N")
    if arguments.summary and not (arguments.out / "selected.txt").exists():
        parser.error(f"{arguments.out} holds no run")
    if not arguments.summary and not (arm_tests() / "ops").is_dir():
        parser.error("this ExecuTorch wheel does not carry Arm's tests; 1.5.1 does")
    arguments.out = arguments.out.resolve()
    return arguments


def arm_tests():
    wheel = importlib.metadata.distribution("executorch")
    return Path(wheel.locate_file("executorch/backends/arm/test"))


def pytest_command(arguments, work):
    return [
        *(sys.executable, "-m", "pytest", str(arm_tests() / "ops")),
        *("--config-file", os.devnull, "--rootdir", str(arm_tests())),
        # tox installs the wheel inside this checkout, whose conftest.py is not for Arm's tests.
        *("--confcutdir", str(arm_tests())),
        *("-p", "tests.arm_operators.plugin", "-p", "rerunfailures", "-p", "no:cacheprovider"),
        *("--quiet", "--tb=no", "--disable-warnings", "--show-capture=no"),
        f"--dump_artifacts={work / 'staging'}",
        f"--arm-out={arguments.out}",
        f"--arm-shard={arguments.shard}",
        f"--arm-retry-before={time.time() if arguments.retry else 0}",
        *([f"--arm-sample={arguments.sample}"] if arguments.sample is not None else []),
    ]


def run_while_it_progresses(command, environment, work):
    """The exit status. The staging folder is made anew for each test, so it shows progress."""
    process = subprocess.Popen(command, env=environment, cwd=work, process_group=0)
    try:
        while time.time() - work.stat().st_mtime < TEST_DEADLINE_SECONDS:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(timeout=5)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return process.returncode


def run_tests(arguments, work):
    shim = work / "shim"
    etconform = Path(sys.executable).with_name("etconform")
    subprocess.run([etconform, "fvp-shim", shim], check=True, timeout=SHIM_DEADLINE_SECONDS)
    environment = os.environ | {
        "PATH": f"{shim / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "EXECUTORCH_ROOT": str(shim),
        "PYTHONPATH": str(CHECKOUT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = pytest_command(arguments, work)
    # Each process takes a batch. A compiler that aborts ends it early, at the cost of one test.
    while True:
        before = records.latest(arguments.out)
        work.touch()
        status = run_while_it_progresses(command, environment, work)
        if status == pytest.ExitCode.NO_TESTS_COLLECTED:
            return
        if status == pytest.ExitCode.INTERRUPTED or records.latest(arguments.out) == before:
            sys.exit(f"pytest ended with status {status} before the tests were done")


def main():
    arguments = parse_arguments()
    if not arguments.summary:
        # Leave through the clean-up code, which ends the tests' process group.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
        arguments.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=arguments.out) as work:
            run_tests(arguments, Path(work))
    shard = tuple(map(int, arguments.shard.split("/")))
    return 0 if summarize(arguments.out, *shard) else 1


if __name__ == "__main__":
    sys.exit(main())
